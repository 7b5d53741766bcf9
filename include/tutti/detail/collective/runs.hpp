// The host's short cut through a chunk. A warp has one tile, but a processor has them all, and would spend most of its
// time on their bounds and places. So it takes those that are full as a run, and leaves the rest to the common code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/collective/reduce.hpp"
#include "tutti/detail/protocol/streams.hpp"

namespace tutti::detail {

/// Where a tile stands for one of several parts, which one a rank sends or is sent.
struct OwnPart {
  TUTTI_DEVICE int operator()(int rank) const { return rank; }
};

/// The first `count` tiles of a chunk. Each stands for `stride` bytes of the call.
template <class P>
struct TileRun {
  TUTTI_DEVICE void multicast(const std::byte* buffer) const {
    streams.template to_all<Bytes>(first).fill_run(count, buffer + first.begin, stride);
  }

  /// As two-shot deals its input out.
  template <class PartOf = OwnPart>
  TUTTI_DEVICE void scatter(const GroupView& view, const std::byte* in, PartOf part_of = {}) const {
    for (int step = 1; step < view.size; ++step) {
      const int owner = (view.rank + step) % view.size;
      streams.template to_peer<Bytes>(owner, first)
          .fill_run(count, in + first.begin + part_of(owner) * kTileDataBytes, stride);
    }
  }

  template <class T, class Value, class Operator>
  TUTTI_DEVICE void reduce(const WholeTiles<P>& terms, const std::byte* in, std::byte* out, Operator op) const {
    // The first two ranks commute, so a pair needs no loop over ranks.
    if constexpr (std::is_same_v<Operator, Sum<T>> && std::is_same_v<Accumulator<T>, float> && sizeof(T) > 1)
      if (terms.size == 2) return reduce_all<true, T, Value>(*this, terms, in + first.begin, out + first.begin, op);
    reduce_all<false, T, Value>(*this, terms, in + first.begin, out + first.begin, op);
  }

  TUTTI_DEVICE void read(const WholeTiles<P>& tiles, int sender, std::byte* out) const {
    read_all(*this, tiles, sender, out + first.begin);
  }

  /// Writes what each of these peers has multicast to its part of the output.
  template <class PartOf = OwnPart>
  TUTTI_DEVICE void gather(std::byte* out, RankSet from, PartOf part_of = {}) const {
    const WholeTiles<P> tiles = streams.multicast(first, from);
    for (int rank = 0; rank < tiles.size; ++rank)
      if (contains(tiles.senders, rank)) read(tiles, rank, out + part_of(rank) * kTileDataBytes);
  }

  Streams<P>& streams;
  Tile first;
  std::uint32_t count, stride;

 private:
  using Bytes = Words<P, std::byte, P::kPackBytes>;

  template <bool IsPair, class T, class Value, class Operator>
  static TUTTI_OUT_OF_LINE TUTTI_FLAT void reduce_all(const TileRun& run, WholeTiles<P> terms, const std::byte* in,
                                                      std::byte* out, Operator op) {
    const int peer = contains(terms.senders, 0) ? 0 : 1;
    const std::byte* const rings[2]{nullptr, terms.from.rings[peer]};
    const std::uint64_t skipped[2]{0, terms.from.skipped[peer]};
    if constexpr (IsPair)
      terms.from.rings = rings, terms.from.skipped = skipped, terms.senders = only(1), terms.size = 2;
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
      const std::byte* const tile = tiles.from(peer).tile();
      TUTTI_UNROLL
      for (std::uint32_t at = 0; at < kTileDataBytes; at += sizeof(Bytes))
        P::store_buffer(out + at, VectorCodec<P>::template decode<Bytes>(tile, at), kTileDataBytes - at);
    }
  }
};

}  // namespace tutti::detail
