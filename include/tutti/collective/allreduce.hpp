// All-reduce, as templates over platform, element type, vector width and operator.
//
// Both algorithms combine every element on one rank's thread, in rank order, so they give the same bits.
#pragma once

#include <cstdint>

#include "tutti/collective/operators.hpp"
#include "tutti/collective/pipeline.hpp"

namespace tutti::detail {

/// Combines this rank's pack with those that the peers sent `at` bytes into their payloads, and rounds once.
template <class T, int Width, class P, class Value, class Operator>
TUTTI_DEVICE Value reduce_in_rank_order(const Exchange<P>& exchange, std::uint32_t at, const Value& own, Operator op) {
  using Elements = Pack<T, Width>;
  Pack<Accumulator<T>, Width> total{};
  exchange.for_each_rank(at, own, [&](int rank, const Value& words) {
    const auto wide = P::template convert<Accumulator<T>>(__builtin_bit_cast(Elements, words));
    if (rank == 0) {
      total = wide;
    } else {
      op.fold(total, wide);
    }
  });
  op.finish(total, exchange.size());
  TUTTI_LANES
  for (int i = 0; i < Width; ++i) total.lane[i] = with_one_nan(total.lane[i]);
  return __builtin_bit_cast(Value, P::template convert<T>(total));
}

/// Every rank sends its whole chunk to every peer and reduces locally: one hop, (n - 1) × the bytes.
template <class P, class T, int Width, class Operator>
TUTTI_DEVICE void allreduce_one_shot(const View& view, const Call& call) {
  using Value = Words<Width * sizeof(T)>;
  pipeline<P>(
      view, call, [&](Exchange<P>& exchange, Range chunk) { broadcast_input<Value>(exchange, call, chunk); },
      [&](Exchange<P>& exchange, Range chunk) {
        for_each_pack<P, Value>(chunk.bytes, [&](std::uint32_t at, std::uint32_t valid) {
          const auto own = P::template load_buffer<Value>(call.in + chunk.begin + at, valid);
          P::store_buffer(call.out + chunk.begin + at,
                          reduce_in_rank_order<T, Width>(exchange, at, own, Operator{call.op}), valid);
        });
      });
}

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

/// Rank r reduces piece r of the chunk and sends the result to every peer: two hops, 2 (n - 1) / n × the bytes.
template <class P, class T, int Width, class Operator>
TUTTI_DEVICE void allreduce_two_shot(const View& view, const Call& call) {
  using Value = Words<Width * sizeof(T)>;
  const auto scatter = [&](Exchange<P>& exchange, Range chunk) {
    const Pieces pieces{chunk, view.size};
    for (int peer = 0; peer < view.size; ++peer) {
      if (peer == view.rank) continue;
      const Range piece = pieces.of(peer);
      for_each_pack<P, Value>(piece.bytes, [&](std::uint32_t at, std::uint32_t valid) {
        exchange.stage(peer, at, P::template load_buffer<Value>(call.in + piece.begin + at, valid));
      });
    }
    exchange.send_to_each(pieces.longest());
  };
  const auto reduce = [&](Exchange<P>& exchange, Range chunk) {
    const Range mine = Pieces{chunk, view.size}.of(view.rank);
    for_each_pack<P, Value>(mine.bytes, [&](std::uint32_t at, std::uint32_t valid) {
      const auto own = P::template load_buffer<Value>(call.in + mine.begin + at, valid);
      const Value result = reduce_in_rank_order<T, Width>(exchange, at, own, Operator{call.op});
      exchange.stage_for_all(at, result);
      P::store_buffer(call.out + mine.begin + at, result, valid);
    });
    exchange.send_to_all(mine.bytes);
  };
  const auto gather = [&](Exchange<P>& exchange, Range chunk) {
    const Pieces pieces{chunk, view.size};
    for_each_pack<P, Value>(pieces.longest(), [&](std::uint32_t at, std::uint32_t) {
      exchange.for_each_rank(at, Value{}, [&](int peer, const Value& result) {
        const Range piece = pieces.of(peer);
        if (peer != view.rank && at < piece.bytes)
          P::store_buffer(call.out + piece.begin + at, result, piece.bytes - at);
      });
    });
  };
  pipeline<P>(view, call, scatter, reduce, gather);
}

}  // namespace tutti::detail
