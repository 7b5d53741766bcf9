// The local half of NCCL's pre-multiplied sum.
#pragma once

#include <cstdint>

#include "tutti/detail/collective/allreduce.hpp"

namespace tutti::detail {

/// Has a reduction combine a pack with the same `factor` in every element.
template <class Value>
struct Factor {
  template <class Visit>
  TUTTI_DEVICE void for_each_rank(std::uint32_t, const Value& own, Visit visit) const {
    visit(0, own), visit(1, factor);
  }

  static constexpr int size = 2;  // NOLINT(readability-identifier-naming): as in Streams::Arrivals
  Value factor;
};

/// Rounds each product as a reduction does.
template <class P, class T>
TUTTI_DEVICE void scale(const ScaleCall& call) {
  using Value = Words<P, T, P::kPackBytes / sizeof(T)>;
  P::await_last_kernel();
  WordOf<T> word = 0;
  for (std::uint32_t byte = 0; byte < sizeof word; ++byte) {
    const std::uint32_t at = byte % sizeof(T);
    const auto bits = call.factor ? static_cast<WordOf<T>>(call.factor[at]) : call.factor_bits >> 8 * at & 0xff;
    word |= static_cast<WordOf<T>>(bits) << 8 * byte;
  }
  Factor<Value> factor{};
  TUTTI_UNROLL
  for (auto& part : factor.factor.part) part += word;

  const std::uint64_t stride = (P::kOnHost ? 1 : call.chunking.blocks) * P::threads() * sizeof(Value);
  for (std::uint64_t at = (P::block() * P::threads() + P::thread()) * sizeof(Value); at < call.bytes; at += stride) {
    const int valid = bytes_between(at, call.bytes);
    const auto own = P::template load_buffer<Value>(call.in + at, valid);
    P::store_buffer(call.out + at, reduce_in_rank_order<P, T>(factor, 0, own, AnyOp<T>{Op::prod}), valid);
  }
}

}  // namespace tutti::detail
