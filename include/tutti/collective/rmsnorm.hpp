// All-reduce, residual add and RMS norm in one kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/collective/allreduce.hpp"
#include "tutti/collective/chunk_norm.hpp"

namespace tutti::detail {

/// Whether the norm can take its sums straight from the slots: in whole packs, and with no further chunk to stage.
template <class P>
TUTTI_DEVICE bool can_norm_in_slots(const NormCall& call) {
  const auto bits = [](const std::byte* at) { return reinterpret_cast<std::uintptr_t>(at); };
  return (bits(call.in) | bits(call.out) | bits(call.residual) | bits(call.weight) | call.row_bytes) % P::kPackBytes ==
             0 &&
         next_on_context(call, {}).bytes == 0;
}

/// A one-shot all-reduce in whose last step the norm adds the terms itself. Fewer leave it more registers.
template <class P, class T, int MostRanks>
TUTTI_DEVICE void norm_of_terms(const View& view, const NormCall& call) {
  allreduce_sum<P, T, false>(view, call, [&](Exchange<P>& exchange, Range chunk, auto) {
    const Inboxes<P> inboxes = exchange.inboxes();
    norm_chunk<P, T, MostRanks, true>(call, chunk, view.size,
                                      [=, in = call.in + chunk.begin](int rank, std::uint32_t at) {
                                        return rank == inboxes.rank ? in + at : inboxes.place(rank, at);
                                      });
  });
}

/// A two-shot all-reduce in whose last step the norm gathers the pieces itself.
template <class P, class T>
TUTTI_DEVICE void norm_of_pieces(const View& view, const NormCall& call) {
  allreduce_sum<P, T, true>(view, call, [&](Exchange<P>& exchange, Range chunk, auto) {
    const Inboxes<P> inboxes = exchange.inboxes();
    const std::uint32_t piece = Pieces{chunk, view.size}.longest();
    norm_chunk<P, T, 1, true>(call, chunk, 1, [=, out = call.out + chunk.begin](int, std::uint32_t at) {
      const auto owner = static_cast<int>(at / piece);
      return owner == inboxes.rank ? out + at : inboxes.place(owner, at % piece);
    });
  });
}

template <class P, class T, bool TwoShot>
TUTTI_DEVICE void allreduce_rmsnorm(const View& view, const NormCall& call) {
  if (can_norm_in_slots<P>(call)) {
    if constexpr (TwoShot) {
      return norm_of_pieces<P, T>(view, call);
    } else {
      if (view.size == 2) return norm_of_terms<P, T, 2>(view, call);
      if (view.size == 3 || view.size == 4) return norm_of_terms<P, T, 4>(view, call);
    }
  }
  allreduce_sum<P, T, TwoShot>(view, call, [&](Exchange<P>& exchange, Range chunk, auto write) {
    write();
    if (exchange.confirm())
      norm_chunk<P, T, 1, false>(call, chunk, 1,
                                 [out = call.out + chunk.begin](int, std::uint32_t at) { return out + at; });
  });
}

}  // namespace tutti::detail
