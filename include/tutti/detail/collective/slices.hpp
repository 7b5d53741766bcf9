// For algorithms in which each rank owns one slice of a chunk.
#pragma once

#include <cstdint>

#include "tutti/detail/protocol/exchange.hpp"

namespace tutti::detail {

/// A chunk cut into one slice a rank. The last slices may be short or empty.
class Slices {
 public:
  TUTTI_DEVICE Slices(Range chunk, int ranks)
      : chunk_(chunk), bytes_(round_up((chunk.bytes + ranks - 1) / ranks, kLineBytes)) {}

  TUTTI_DEVICE std::uint32_t longest() const { return bytes_; }
  TUTTI_DEVICE Range of(int rank) const {
    const std::uint32_t skipped = least(rank * bytes_, chunk_.bytes);
    return {chunk_.begin + skipped, least(bytes_, chunk_.bytes - skipped)};
  }

 private:
  Range chunk_;
  std::uint32_t bytes_;
};

/// Stages a `range` of the call's input for one peer.
template <class Value, class P>
TUTTI_DEVICE void stage_input(const Exchange<P>& exchange, const Call& call, Range range, int peer) {
  const std::byte* const in = call.in + range.begin;
  std::byte* const send_slot = exchange.send_slot(peer);
  for_each_pack<P, Value>(range.bytes, [=](std::uint32_t at, std::uint32_t valid) {
    P::store_slot(send_slot + at, P::template load_buffer<Value>(in + at, valid));
  });
}

/// Writes the slice that each peer has sent to its place in the output, and meanwhile stages for each peer its slice of
/// `next`, which is no longer than `chunk`.
template <class Value, class P>
TUTTI_DEVICE void gather_slices(const Exchange<P>& exchange, const Call& call, Range chunk, Range next) {
  const Slices slices{chunk, exchange.size()};
  const Slices next_slices{next, exchange.size()};
  const RecvSlots<P> recv_slots = exchange.recv_slots();
  const std::byte* const in = call.in;
  std::byte* const out = call.out;
  for_each_pack<P, Value>(slices.longest(), [=, &exchange](std::uint32_t at, std::uint32_t) {
    recv_slots.for_each_rank(at, Value{}, [&](int peer, const Value& result) {
      const Range slice = slices.of(peer);
      if (peer != recv_slots.rank && at < slice.bytes)
        P::store_buffer(out + slice.begin + at, result, slice.bytes - at);
    });
    TUTTI_ROLLED
    for (int peer = 0; peer < recv_slots.size && at < next_slices.longest(); ++peer)
      if (const Range slice = next_slices.of(peer); peer != recv_slots.rank && at < slice.bytes)
        P::store_slot(exchange.send_slot(peer) + at,
                      P::template load_buffer<Value>(in + slice.begin + at, slice.bytes - at));
  });
}

}  // namespace tutti::detail
