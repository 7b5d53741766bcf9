// Reading and writing an exchange's payloads, a pack at a time.
//
// These views are plain values, and loops take them by copy: a store through std::byte may alias anything that lives
// in memory, which the compiler would then load again for every pack.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

/// One payload for every peer. Mapped peers get it directly; those behind the proxy share one copy.
template <class P>
struct SendSlots {
  template <class Value>
  TUTTI_DEVICE void stage(std::uint32_t at, const Value& value) const {
    if (shared_copy) P::store_slot(shared_copy + at, value);
    for (RankSet left = mapped; left; left &= left - 1) P::store_slot(parts[P::lowest_bit(left)] + offset + at, value);
  }

  std::byte* shared_copy;
  std::byte* const* parts;
  RankSet mapped;
  std::uint32_t offset;
};

/// Data is shared out from a group's last thread backwards. So a short chunk leaves the first threads free to see to
/// headers and signals meanwhile.
template <class P>
TUTTI_DEVICE std::uint32_t first_pack() {
  return P::threads() - 1 - P::thread();
}

/// Shares out the packs of `bytes` among the group's threads: calls `work(at, valid)` for each, where `valid` is how
/// many bytes are left from `at` on.
template <class P, class Value, class Work>
TUTTI_DEVICE void for_each_pack(std::uint32_t bytes, Work work) {
  constexpr std::uint32_t kBytes = sizeof(Value);
  static_assert(kLineBytes % kBytes == 0);
  for (std::uint32_t at = first_pack<P>() * kBytes; at < bytes; at += P::threads() * kBytes) work(at, bytes - at);
}

/// One payload from every peer. A GPU waits over a microsecond for host memory, so a thread asks for several peers'
/// packs at once.
template <class P>
struct RecvSlots {
  /// Calls `visit(rank, pack)` in rank order, on `own` and on what each peer sent `at` bytes into its payload.
  template <class Value, class Visit>
  TUTTI_DEVICE void for_each_rank(std::uint32_t at, const Value& own, Visit visit) const {
    for_each_rank(at, own, visit, [](int) { return true; });
  }

  /// The same, with zeros for a peer unless it `has_sent(peer)` that much.
  template <class Value, class Visit, class HasSent>
  TUTTI_DEVICE void for_each_rank(std::uint32_t at, const Value& own, Visit visit, HasSent has_sent) const {
    for (int batch = 0; batch < size; batch += P::kLoadsInFlight) {
      Value values[P::kLoadsInFlight]{};
      TUTTI_UNROLL
      for (int i = 0; i < P::kLoadsInFlight; ++i)
        if (const int peer = batch + i; peer < size && peer != rank && has_sent(peer))
          values[i] = load<Value>(peer, at);
      // Only now is `own` needed, so its load is in flight with the others.
      TUTTI_UNROLL
      for (int i = 0; i < P::kLoadsInFlight; ++i) {
        if (batch + i >= size) break;
        if (batch + i == rank) values[i] = own;
        visit(batch + i, values[i]);
      }
    }
  }

  template <class Value>
  TUTTI_DEVICE Value load(int peer, std::uint32_t at) const {
    return P::template load_slot<Value>(place(peer, at));
  }
  TUTTI_DEVICE const std::byte* place(int peer, std::uint32_t at) const { return first + (peer * kSlotBytes + at); }

  const std::byte* first;
  int rank, size;
};

/// Stands in for the receive slots of two ranks, at a pack that has been loaded.
template <class Value>
struct LoadedPack {
  template <class Visit>
  TUTTI_DEVICE void for_each_rank(std::uint32_t, const Value& own, Visit visit) const {
    Value first = theirs;
    Value second = own;
    if (rank == 0) first = own, second = theirs;
    visit(0, first), visit(1, second);
  }

  static constexpr int size = 2;  // NOLINT(readability-identifier-naming): as in RecvSlots
  Value theirs;
  int rank;
};

/// `for_each_pack` over arrived payloads, as `work(at, valid, receive slots)`. With only one peer to ask, a thread
/// keeps its loads in flight by asking for several of that one's packs.
template <class Value, class P, class Work>
TUTTI_DEVICE void for_each_arrived_pack(const RecvSlots<P> recv_slots, std::uint32_t bytes, Work work) {
  if constexpr (P::kLoadsInFlight > 1) {
    if (recv_slots.size == 2) {
      const std::uint32_t stride = P::threads() * sizeof(Value);
      for (std::uint32_t at = first_pack<P>() * sizeof(Value); at < bytes;) {
        Value ahead[P::kLoadsInFlight]{};
        TUTTI_UNROLL
        for (int i = 0; i < P::kLoadsInFlight; ++i)
          if (at + i * stride < bytes) ahead[i] = recv_slots.template load<Value>(1 - recv_slots.rank, at + i * stride);
        TUTTI_ROLLED
        for (int turn = 0; turn < P::kLoadsInFlight && at < bytes; ++turn, at += stride) {
          work(at, bytes - at, LoadedPack<Value>{ahead[0], recv_slots.rank});
          TUTTI_UNROLL
          for (int i = 1; i < P::kLoadsInFlight; ++i) ahead[i - 1] = ahead[i];  // registers cannot be indexed
        }
      }
      return;
    }
  }
  for_each_pack<P, Value>(bytes, [=](std::uint32_t at, std::uint32_t valid) mutable { work(at, valid, recv_slots); });
}

}  // namespace tutti::detail
