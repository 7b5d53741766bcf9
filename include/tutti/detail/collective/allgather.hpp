// All-gather along the last dimension, of which the plain one is the case with one row. It moves bytes, so one
// instantiation serves all element types that travel in its format.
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
template <class P, int Width, Format F = Format::plain>
TUTTI_DEVICE void allgather(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto place = each_tile<P, F>(1, [&](Streams<P, F>& streams, const Tile& tile) {
    const auto arrivals = streams.multicast(tile);
    const Input<P, Value> in{call.in, tile.begin, tile.left};
    const int bytes = least<int>(tile.left, data_bytes(F));
    const std::uint64_t row_bytes = call.row_bytes;
    for_each_pack<P, Value>(bytes, [=, out = call.out](std::uint32_t at) {
      const int left = bytes - static_cast<int>(at);
      const std::uint64_t row = left <= 0 || tile.begin + at < row_bytes ? 0 : (tile.begin + at) / row_bytes;
      const std::uint64_t first = tile.begin + at - row * row_bytes;
      arrivals.for_each_rank(at, in(at), [&](int rank, const Value& value) {
        std::byte* start = out + (row * arrivals.size + rank) * row_bytes;
        std::uint64_t column = first;
        split_into_packs<P>(value, [&](std::uint32_t offset, const auto& pack) {
          const int valid = least<int>(left - static_cast<int>(offset), sizeof pack);
          if (valid <= 0) return;
          if (offset != 0)
            for (column += sizeof pack; column >= row_bytes; column -= row_bytes) start += arrivals.size * row_bytes;
          column + valid <= row_bytes
              ? P::store_buffer(start + column, pack, valid)
              : store_across_rows(start + column, pack, valid, column, row_bytes, arrivals.size);
        });
      });
    });
  });
  pipeline<P, Pattern::multicast, F>(view, call, MulticastInput<P, Value, F>{call}, place);
}

}  // namespace tutti::detail
