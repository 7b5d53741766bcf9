// The host's short cut through a chunk. A warp has one tile, but a processor has them all, and would spend most of its
// time on their bounds and places. So it takes those that are full as a run, and leaves the rest to the common code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/collective/reduce.hpp"
#include "tutti/detail/protocol/streams.hpp"

namespace tutti::detail {

/// The first `count` tiles of a chunk. Each stands for `stride` bytes of the call.
template <class P>
struct TileRun {
  TUTTI_DEVICE void multicast(const std::byte* buffer) const {
    streams.template to_all<Bytes>(first).fill_run(count, buffer + first.begin, stride);
  }

  /// As two-shot deals its input out.
  TUTTI_DEVICE void scatter(const GroupView& view, const std::byte* in) const {
    for (int step = 1; step < view.size; ++step) {
      const int owner = (view.rank + step) % view.size;
      streams.template to_peer<Bytes>(owner, first).fill_run(count, in + first.begin + owner * kTileDataBytes, stride);
    }
  }

  template <class T, class Value, class Operator>
  TUTTI_DEVICE void reduce(const WholeTiles<P>& terms, const std::byte* in, std::byte* out, Operator op) const {
    // The first two ranks commute, so a pair needs no loop over ranks.
    if constexpr (std::is_same_v<Operator, Sum<T>> && std::is_same_v<Accumulator<T>, float> && sizeof(T) > 1)
      if (terms.size == 2) return reduce_all<true, T, Value>(*this, terms, in + first.begin, out + first.begin, op);
    reduce_all<false, T, Value>(*this, terms, in + first.begin, out + first.begin, op);
  }

  /// Writes the result that each peer has sent to its place in the output.
  TUTTI_DEVICE void gather(std::byte* out) const {
    const WholeTiles<P> results = streams.multicast(first);
    for (int owner = 0; owner < results.size; ++owner)
      if (owner != results.rank) read_all(*this, results, owner, out + first.begin + owner * kTileDataBytes);
  }

  Streams<P>& streams;
  Tile first;
  std::uint32_t count, stride;

 private:
  using Bytes = Words<P, std::byte, P::kPackBytes>;

  template <bool IsPair, class T, class Value, class Operator>
  static TUTTI_OUT_OF_LINE TUTTI_FLAT void reduce_all(const TileRun& run, WholeTiles<P> terms, const std::byte* in,
                                                      std::byte* out, Operator op) {
    const std::byte* const pair[2]{nullptr, IsPair ? terms.from[1 - terms.rank] : nullptr};
    if constexpr (IsPair) terms.from = pair, terms.rank = 0, terms.size = 2;
    const auto reduce_pack = [&](std::uint32_t at) {
      const auto own = P::template load_aligned<Value>(in + at);
      P::store_buffer(out + at, reduce_in_rank_order<P, T>(terms, at, own, op), kTileDataBytes - at);
    };
    for (std::uint32_t left = run.count, stride = run.stride; left != 0; --left, in += stride, out += stride) {
      if constexpr (IsPair) {
        TUTTI_UNROLL
        for (std::uint32_t at = 0; at < kTileDataBytes; at += sizeof(Value)) reduce_pack(at);
      } else {
        TUTTI_ROLLED
        for (std::uint32_t at = 0; at < kTileDataBytes; at += sizeof(Value)) reduce_pack(at);
      }
      terms.advance();
    }
  }

  static TUTTI_OUT_OF_LINE void read_all(const TileRun& run, WholeTiles<P> tiles, int peer, std::byte* out) {
    for (std::uint32_t left = run.count, stride = run.stride; left != 0; --left, out += stride, tiles.advance()) {
      const std::byte* const tile = tiles.from[peer] + tiles.offset;
      TUTTI_UNROLL
      for (std::uint32_t at = 0; at < kTileDataBytes; at += sizeof(Bytes))
        P::store_buffer(out + at, VectorCodec<P>::template decode<Bytes>(tile, at), kTileDataBytes - at);
    }
  }
};

}  // namespace tutti::detail
