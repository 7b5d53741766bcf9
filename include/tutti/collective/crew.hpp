// For steps that take a whole row to one value.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tutti/collective/call.hpp"
#include "tutti/platform/codec.hpp"

namespace tutti::detail {

/// A codec that keeps each element in its own word's lane, which the host's instructions do not.
template <class P, class T>
using OrderlyCodec = std::conditional_t<P::kOneGroup, PortableCodec<P, T>, Codec<P, T>>;

/// Folds neighbours, then neighbouring pairs, and so on.
template <class T, int Count, class Fold>
TUTTI_DEVICE T fold_pairwise(const Pack<T, Count>& values, Fold fold) {
  if constexpr (Count == 1) {
    return values.part[0];
  } else {
    Pack<T, Count / 2> pairs;
    TUTTI_UNROLL
    for (int i = 0; i < Count / 2; ++i) pairs.part[i] = fold(values.part[2 * i], values.part[2 * i + 1]);
    return fold_pairwise(pairs, fold);
  }
}

/// The threads that share a row. A GPU's block has several crews, so that it works on several rows at once.
template <class P>
struct Crew {
  /// What a GPU's crew covers with a pack a thread.
  static constexpr int kSpanBytes = 4096;
  static constexpr int kThreads = P::kOneGroup ? 1 : kSpanBytes / P::kPackBytes;
  static constexpr int kCrews = P::kOneGroup ? 1 : kFixedThreads / kThreads;

  static TUTTI_DEVICE int index() { return P::thread() / kThreads; }
  static TUTTI_DEVICE int member() { return P::thread() % kThreads; }

  /// Calls `work(row, exists, bytes)` as often in every thread. A crew that has no row left gets an empty one.
  template <class Work>
  static TUTTI_DEVICE void for_each_row(std::uint64_t first, std::uint32_t count, std::uint32_t row_bytes, Work work) {
    for (std::uint32_t done = 0; done < count; done += kCrews)
      work(first + done + index(), done + index() < count, done + index() < count ? row_bytes : 0);
  }

  /// Calls `work(at, load(at, valid))` on this thread's packs of a row, in order, with several loads in flight.
  template <int InFlight, class Load, class Work>
  static TUTTI_DEVICE void for_each_pack(std::uint32_t bytes, Load load, Work work) {
    constexpr int kAhead = P::kOneGroup ? 1 : InFlight;
    constexpr std::uint32_t kStride = kThreads * P::kPackBytes;
    for (std::uint32_t at = member() * P::kPackBytes; at < bytes; at += kAhead * kStride) {
      decltype(load(at, at)) loaded[kAhead]{};
      TUTTI_UNROLL
      for (int i = 0; i < kAhead; ++i)
        if (const std::uint32_t here = at + i * kStride; here < bytes) loaded[i] = load(here, bytes - here);
      TUTTI_UNROLL
      for (int i = 0; i < kAhead; ++i)
        if (const std::uint32_t here = at + i * kStride; here < bytes) work(here, loaded[i]);
    }
  }

  /// `fold_pairwise` over the members' values, in their order. It is a barrier of the whole group.
  template <class T, int Count, class Fold>
  static TUTTI_DEVICE T fold(const Pack<T, Count>& own, Fold fold) {
    T value = fold_pairwise(own, fold);
    if constexpr (!P::kOneGroup) {
      constexpr int kWarp = P::kFewestThreads;
      TUTTI_UNROLL
      for (int mask = 1; mask < kWarp; mask *= 2) value = fold(value, P::trade(value, mask));
      auto& warps = typename P::template Shared<Pack<Pack<T, kThreads / kWarp>, kCrews>>{}.get().part[index()];
      P::all(true);  // all have read the last ones
      if (member() % kWarp == 0) warps.part[member() / kWarp] = value;
      P::all(true);
      value = fold_pairwise(warps, fold);
    }
    return value;
  }
};

}  // namespace tutti::detail
