// All-gather along the last dimension, of which the plain one is the case with one row. It moves bytes, so one
// instantiation serves all element types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/collective/pipeline.hpp"

namespace tutti::detail {

/// Stores `valid` bytes of a pack that starts at `column` of a rank's row and runs on into its next ones.
template <class Value>
TUTTI_DEVICE void store_across_rows(std::byte* to, const Value& pack, std::uint32_t valid, std::uint64_t column,
                                    std::uint64_t row_bytes, int ranks) {
  using Plain = Pack<std::uint32_t, sizeof(Value) / 4>;
  const auto words = __builtin_bit_cast(Plain, pack);
  TUTTI_UNROLL
  for (std::uint32_t i = 0; i < sizeof(Value); ++i) {
    if (i >= valid) continue;  // a `break` would keep clang from unrolling, and put the pack on a stack
    if (column++ == row_bytes) column = 1, to += (ranks - 1) * row_bytes;
    *to++ = static_cast<std::byte>(words.part[i / 4] >> i % 4 * 8);
  }
}

/// Every rank sends its input to every peer, which writes it straight into the final layout.
template <class P, int Width>
TUTTI_DEVICE void allgather(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto place = each_tile<P>(1, [&](Streams<P>& streams, const Tile& tile) {
    const auto arrivals = streams.multicast(tile);
    const Input<P, Value> in{call.in, tile.begin, tile.left};
    const int bytes = least<int>(tile.left, kTileDataBytes);
    const std::uint64_t row_bytes = call.row_bytes;
    for_each_pack<P, Value>(bytes, [=, out = call.out](std::uint32_t at) {
      const int valid = least(bytes - static_cast<int>(at), Width);
      const std::uint64_t row = valid <= 0 || tile.begin + at < row_bytes ? 0 : (tile.begin + at) / row_bytes;
      const std::uint64_t column = tile.begin + at - row * row_bytes;
      arrivals.for_each_rank(at, in(at), [&](int rank, const Value& pack) {
        if (valid <= 0) return;
        std::byte* const to = out + (row * arrivals.size + rank) * row_bytes + column;
        column + valid <= row_bytes ? P::store_buffer(to, pack, valid)
                                    : store_across_rows(to, pack, valid, column, row_bytes, arrivals.size);
      });
    });
  });
  pipeline<P, Pattern::multicast>(view, call, MulticastInput<P, Value>{call}, place);
}

}  // namespace tutti::detail
