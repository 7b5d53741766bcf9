// The local half of NCCL's pre-multiplied sum.
#pragma once

#include <cstdint>

#include "tutti/detail/collective/allreduce.hpp"

namespace tutti::detail {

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
  LoadedPack<Value> factor{{}, 0};
  TUTTI_UNROLL
  for (auto& part : factor.theirs.part) part += word;

  const std::uint64_t stride = (P::kOneGroup ? 1 : call.chunking.contexts) * call.chunking.chunk_bytes;
  for (std::uint64_t begin = P::group() * call.chunking.chunk_bytes; begin < call.bytes; begin += stride) {
    const auto bytes = static_cast<std::uint32_t>(least<std::uint64_t>(call.chunking.chunk_bytes, call.bytes - begin));
    for_each_pack<P, Value>(bytes, [&](std::uint32_t at, std::uint32_t valid) {
      const auto own = P::template load_buffer<Value>(call.in + begin + at, valid);
      P::store_buffer(call.out + begin + at, reduce_in_rank_order<P, T>(factor, at, own, AnyOp<T>{Op::prod}), valid);
    });
  }
}

}  // namespace tutti::detail
