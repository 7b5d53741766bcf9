// For steps that take a whole row to one value.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tutti/detail/platform/codec.hpp"
#include "tutti/detail/protocol/call.hpp"

namespace tutti::detail {

/// A codec that keeps each element in its own word's lane, which the host's instructions do not.
template <class P, class T>
using OrderlyCodec = std::conditional_t<P::kOnHost, PortableCodec<P, T>, Codec<P, T>>;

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

/// Folds across a group, which on a GPU is the first `kFixedThreads` of a block. A barrier must lie between one
/// Folder's use and the next's.
template <class P>
class Folder {
 public:
  /// `fold_pairwise` over all threads' values in their order, or `by_halves` over those of this thread's half of a
  /// GPU's block. It is a barrier of the whole group.
  template <class T, int Count, class Fold>
  TUTTI_DEVICE T fold(const Pack<T, Count>& own, Fold fold, bool by_halves = false) {
    T value = fold_pairwise(own, fold);
    if constexpr (!P::kOnHost) {
      constexpr int kWarp = P::kLanes;
      TUTTI_UNROLL
      for (int mask = 1; mask < kWarp; mask *= 2) value = fold(value, P::trade(value, mask));
      // There are two sets, since a thread may still be reading the last fold's.
      auto& halves = typename P::template Shared<Pack<Half<T>, 2>[2]>{}.get()[turns_++ % 2].part;
      const unsigned warp = static_cast<unsigned>(P::thread()) / kWarp;
      const unsigned half = warp / Half<T>::kCount % 2;
      if (P::thread() % kWarp == 0 && P::thread() < kFixedThreads) halves[half].part[warp % Half<T>::kCount] = value;
      P::all(true);
      value = fold_pairwise(halves[half], fold);
      if (!by_halves) value = fold(value, fold_pairwise(halves[1 - half], fold));
    }
    return value;
  }

 private:
  template <class T>
  struct alignas(16) Half : Pack<T, kFixedThreads / 2 / P::kLanes> {};

  unsigned turns_ = 0;
};

}  // namespace tutti::detail
