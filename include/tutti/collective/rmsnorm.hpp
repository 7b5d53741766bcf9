// All-reduce, residual add and RMS norm in one kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/collective/allreduce.hpp"
#include "tutti/collective/chunk_norm.hpp"

namespace tutti::detail {

/// The norm takes its sums straight from the slots where it can. Otherwise the all-reduce first writes them out.
template <class P, class T, bool TwoShot>
TUTTI_DEVICE void allreduce_rmsnorm(const View& view, const NormCall& call) {
  constexpr int kMostTerms = 4;
  const auto bits = [](const std::byte* at) { return reinterpret_cast<std::uintptr_t>(at); };
  const std::uint64_t offsets =
      bits(call.in) | bits(call.out) | bits(call.residual) | bits(call.weight) | call.row_bytes;
  // Between two ranks the all-reduce has more loads in flight than a step.
  const bool suits_one_shot = view.size == 2 ? call.cut.chunk_bytes <= norm_step_bytes(call.row_bytes)
                                             : view.size > 2 && view.size <= kMostTerms;
  const bool is_direct = offsets % P::kPackBytes == 0 && (TwoShot || suits_one_shot);

  allreduce_sum<P, T, TwoShot>(view, call, [&](Exchange<P>& exchange, Range chunk, auto write) {
    const Inboxes<P> inboxes = exchange.inboxes();
    const std::byte* const out = call.out + chunk.begin;
    if (!is_direct || next_on_context(call, chunk).bytes != 0) {
      write();
      if (exchange.confirm())
        norm_chunk<P, T, 1, false>(call, chunk, 1, [=](int, std::uint32_t at) { return out + at; });
    } else if constexpr (TwoShot) {
      const std::uint32_t piece = Pieces{chunk, view.size}.longest();
      norm_chunk<P, T, 1, true>(call, chunk, 1, [=](int, std::uint32_t at) {
        const auto owner = static_cast<int>(at / piece);
        return owner == inboxes.rank ? out + at : inboxes.place(owner, at % piece);
      });
    } else {
      const std::byte* const in = call.in + chunk.begin;
      norm_chunk<P, T, kMostTerms, true>(call, chunk, view.size, [=](int rank, std::uint32_t at) {
        return rank == inboxes.rank ? in + at : inboxes.place(rank, at);
      });
    }
  });
}

}  // namespace tutti::detail
