// For algorithms in which each rank owns one piece of a chunk.
#pragma once

#include <cstdint>

#include "tutti/detail/protocol/exchange.hpp"

namespace tutti::detail {

/// A chunk cut into one piece a rank. The last pieces may be short or empty.
class Pieces {
 public:
  TUTTI_DEVICE Pieces(Range chunk, int ranks)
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
  std::byte* const outbox = exchange.outbox(peer);
  for_each_pack<P, Value>(range.bytes, [=](std::uint32_t at, std::uint32_t valid) {
    P::store_slot(outbox + at, P::template load_buffer<Value>(in + at, valid));
  });
}

/// Writes the piece that each peer has sent to its place in the output, and meanwhile stages for each peer its piece of
/// `next`, which is no longer than `chunk`.
template <class Value, class P>
TUTTI_DEVICE void gather_pieces(const Exchange<P>& exchange, const Call& call, Range chunk, Range next) {
  const Pieces pieces{chunk, exchange.size()};
  const Pieces next_pieces{next, exchange.size()};
  const Inboxes<P> inboxes = exchange.inboxes();
  const std::byte* const in = call.in;
  std::byte* const out = call.out;
  for_each_pack<P, Value>(pieces.longest(), [=, &exchange](std::uint32_t at, std::uint32_t) {
    inboxes.for_each_rank(at, Value{}, [&](int peer, const Value& result) {
      const Range piece = pieces.of(peer);
      if (peer != inboxes.rank && at < piece.bytes) P::store_buffer(out + piece.begin + at, result, piece.bytes - at);
    });
    TUTTI_ROLLED
    for (int peer = 0; peer < inboxes.size && at < next_pieces.longest(); ++peer)
      if (const Range piece = next_pieces.of(peer); peer != inboxes.rank && at < piece.bytes)
        P::store_slot(exchange.outbox(peer) + at,
                      P::template load_buffer<Value>(in + piece.begin + at, piece.bytes - at));
  });
}

}  // namespace tutti::detail
