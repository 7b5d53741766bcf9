// All-gather along the last dimension, of which the plain one is the case with one row. It moves bytes, so one
// instantiation serves all element types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/collective/pipeline.hpp"

namespace tutti::detail {

/// Follows one thread's packs through the input's rows, with no division after the first.
class RowCursor {
 public:
  TUTTI_DEVICE RowCursor(std::uint64_t position, std::uint32_t stride, std::uint64_t row_bytes)
      : row_bytes_(row_bytes),
        row_(position / row_bytes),
        column_(position % row_bytes),
        stride_rows_(stride / row_bytes),
        stride_columns_(stride % row_bytes) {}

  TUTTI_DEVICE std::uint64_t row() const { return row_; }
  TUTTI_DEVICE std::uint64_t column() const { return column_; }
  TUTTI_DEVICE void advance() {
    row_ += stride_rows_, column_ += stride_columns_;
    if (column_ >= row_bytes_) ++row_, column_ -= row_bytes_;
  }

 private:
  std::uint64_t row_bytes_, row_, column_;
  std::uint32_t stride_rows_, stride_columns_;
};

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

/// Every rank sends its chunk to every peer, which writes it straight into the final layout.
template <class P, int Width>
TUTTI_DEVICE void allgather(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto send = [&](Exchange<P>& exchange, Range chunk) { broadcast_input<Value>(exchange, call, chunk); };
  const auto place = [&](Exchange<P>& exchange, Range chunk) {
    if (chunk.bytes == 0) return;
    const std::byte* const in = call.in + chunk.begin;
    std::byte* const out = call.out;
    const std::uint64_t row_bytes = call.row_bytes;
    RowCursor cursor(chunk.begin + first_pack<P>() * Width, P::threads() * Width, row_bytes);
    take_broadcasts<Value>(
        exchange, call, chunk, [=](std::uint32_t at, std::uint32_t valid, const auto& recv_slots) mutable {
          const bool in_one_row = cursor.column() + least<std::uint32_t>(valid, Width) <= row_bytes;
          recv_slots.for_each_rank(
              at, P::template load_buffer<Value>(in + at, valid), [&](int rank, const Value& pack) {
                std::byte* const to = out + (cursor.row() * recv_slots.size + rank) * row_bytes + cursor.column();
                if (in_one_row) {
                  P::store_buffer(to, pack, valid);
                } else {
                  store_across_rows(to, pack, valid, cursor.column(), row_bytes, recv_slots.size);
                }
              });
          cursor.advance();
        });
  };
  pipeline<P>(view, call, send, place);
}

}  // namespace tutti::detail
