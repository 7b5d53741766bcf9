#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/base/names.hpp"
#include "tutti/detail/protocol/layout.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

/// The numbers are on the wire and in the status page.
enum class Collective : std::uint8_t {
  allreduce,
  allgather,
  barrier,
  resource,
  allgatherv,
  reduce_scatter,
  reduce,
  broadcast,
  alltoall,
  send,
  recv,
  split,
  allreduce_rmsnorm,
  allreduce_then,
  argmax
};

constexpr auto names(Collective) {
  return words("allreduce", "allgather", "barrier", "make_contexts or make_window", "allgatherv", "reduce_scatter",
               "reduce", "broadcast", "alltoall", "send", "recv", "split", "allreduce_rmsnorm", "allreduce_then",
               "argmax");
}

/// The others run as all-gathers, of nothing or of the library's own business.
constexpr bool has_users_data(Collective collective) {
  return collective != Collective::barrier && collective != Collective::resource && collective != Collective::split;
}
constexpr bool has_epilogue(Collective collective) {
  return collective == Collective::allreduce_rmsnorm || collective == Collective::allreduce_then;
}
constexpr bool has_peer(Collective collective) {
  return collective == Collective::send || collective == Collective::recv;
}
constexpr bool has_root(Collective collective) {
  return collective == Collective::reduce || collective == Collective::broadcast;
}
constexpr bool has_op(Collective collective) {
  return collective == Collective::allreduce || collective == Collective::reduce_scatter ||
         collective == Collective::reduce;
}

inline std::uint64_t refusals_in(Header header) { return header.count >> kCountBits; }

/// Its high bits are the good ones.
inline std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  return ((hash ^ hash >> 29) + word + 1) * 0x9e3779b97f4a7c15;
}

/// The arguments of a call that all ranks must share.
struct Signature {
  Collective collective = Collective::allreduce;
  DType dtype = DType::u8;
  Op op = Op::sum;
  std::uint64_t rows = 1;
  std::uint64_t width = 0;  // in elements
  int root = 0;             // or the peer
  /// Of allgatherv. They do not fit a header, which has their sum as its width, and 40 bits of a hash as its rows.
  std::span<const std::size_t> counts{};
  /// Of a norm: a hash of its `RmsNorm`, which a header has above the width.
  std::uint32_t norm_hash = 0;

  static constexpr int kNormWidthBits = std::bit_width(kLongestRowBytes / 2);

  Header encode() const {
    static_assert(kMaxRanks <= 16);
    std::uint64_t sum = collective == Collective::argmax ? 0 : width;  // there each rank has its own
    sum += std::uint64_t{norm_hash} << kNormWidthBits;
    std::uint64_t hash = 0;
    for (const std::size_t count : counts) sum += count, hash = mix(hash, count);
    return {sum & kMaxCallBytes, (counts.empty() ? rows : hash >> 24) << 24 |
                                     static_cast<std::uint64_t>(collective) << 16 |
                                     static_cast<std::uint64_t>(dtype) << 8 | static_cast<std::uint64_t>(root) << 4 |
                                     static_cast<std::uint64_t>(op)};
  }
  static Signature decode(Header header) {
    const auto collective = static_cast<Collective>(header.shape >> 16 & 0xff);
    const int width_bits = collective == Collective::allreduce_rmsnorm ? kNormWidthBits : kCountBits;
    return {.collective = collective,
            .dtype = static_cast<DType>(header.shape >> 8 & 0xff),
            .op = static_cast<Op>(header.shape & 0xf),
            .rows = header.shape >> 24,
            .width = header.count & ((std::uint64_t{1} << width_bits) - 1),
            .root = static_cast<int>(header.shape >> 4 & 0xf)};
  }
};

/// What a queue's kernel has reported, or its peer has sent.
inline Signature signature_of(Header message, int peer, bool incoming) {
  const auto dtype = static_cast<DType>(message.shape);
  return {.collective = incoming ? Collective::recv : Collective::send,
          .dtype = dtype,
          .width = (message.count & kMaxCallBytes) / (is_named(dtype) ? size_of(dtype) : 1),
          .root = peer};
}

/// "allreduce of 24576 bf16", "reduce (max) of 8 f32 with root 2", "allgather of [6, 38720] bf16".
inline std::string describe(const Signature& call) {
  if (!has_users_data(call.collective)) return name_of(call.collective);
  std::string amount = std::to_string(call.width);
  std::string more;
  if (has_root(call.collective)) {
    more = fmt::format(" with root {}", call.root);
  } else if (has_peer(call.collective)) {
    more = fmt::format(" {} rank {}", call.collective == Collective::send ? "to" : "from", call.root);
  } else if (call.collective == Collective::argmax) {
    amount = fmt::format("{} rows of", call.rows);
  } else if (!call.counts.empty()) {
    amount = fmt::to_string(fmt::join(call.counts, " + "));
  } else if (call.collective == Collective::allgatherv) {
    more = fmt::format(" in all, with counts that hash to {:010x}", call.rows);
  } else if (call.rows != 1) {
    amount = fmt::format("[{}, {}]", call.rows, call.width);
  }
  return fmt::format("{}{} of {} {}{}", name_of(call.collective),
                     call.op == Op::sum ? "" : fmt::format(" ({})", name_of(call.op)), amount, name_of(call.dtype),
                     more);
}

}  // namespace tutti::detail
