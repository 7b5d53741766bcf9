// All-reduce, residual add and RMS norm in one kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/collective/allreduce.hpp"
#include "tutti/detail/collective/chunk_norm.hpp"

namespace tutti::detail {

/// Whether the norm can take its sums straight from the slots: in whole packs, and with no further chunk to stage.
template <class P>
TUTTI_DEVICE bool can_norm_in_slots(const NormCall& call) {
  const auto bits = [](const std::byte* at) { return reinterpret_cast<std::uintptr_t>(at); };
  return (bits(call.in) | bits(call.out) | bits(call.residual) | bits(call.weight) | call.row_bytes) % P::kPackBytes ==
             0 &&
         next_on_context(call, {}).bytes == 0;
}

/// Stages whole, aligned packs. A norm's block has fewer threads than packs, so each asks for several at once.
template <class P>
TUTTI_DEVICE void stage_aligned(const SendSlots<P> send_slots, const std::byte* in, std::uint32_t bytes) {
  using Value = Words<P, std::byte, P::kPackBytes>;
  const std::uint32_t stride = P::threads() * sizeof(Value);
  for (std::uint32_t at = first_pack<P>() * sizeof(Value); at < bytes; at += P::kLoadsInFlight * stride) {
    Value packs[P::kLoadsInFlight]{};
    TUTTI_UNROLL
    for (int i = 0; i < P::kLoadsInFlight; ++i)
      if (at + i * stride < bytes) packs[i] = P::template load_slot<Value>(in + at + i * stride);
    TUTTI_UNROLL
    for (int i = 0; i < P::kLoadsInFlight; ++i)
      if (at + i * stride < bytes) send_slots.stage(at + i * stride, packs[i]);
  }
}

/// A one-shot all-reduce in whose last step the norm adds the terms itself. Fewer leave it more registers.
template <class P, class T, int MostRanks>
TUTTI_DEVICE void norm_of_terms(const GroupView& view, const NormCall& call) {
  const auto send = [&](Exchange<P>& exchange, Range chunk) {
    stage_aligned(exchange.send_slots(), call.in + chunk.begin, chunk.bytes);
    exchange.send_to_all(chunk.bytes);
  };
  const auto norm = [&](Exchange<P>& exchange, Range chunk, auto arrive) {
    const auto locate = [recv_slots = exchange.recv_slots(), in = call.in + chunk.begin](int rank, std::uint32_t at) {
      // Two terms have the same sum in either order.
      if (MostRanks == 2) return rank == 0 ? in + at : recv_slots.place(1 - recv_slots.rank, at);
      return rank == recv_slots.rank ? in + at : recv_slots.place(rank, at);
    };
    return norm_chunk<P, T, MostRanks, true>(call, chunk, view.size, locate, arrive);
  };
  pipeline<P, true>(view, call, send, Early<decltype(norm)>{norm});
}

/// A two-shot all-reduce in whose last step the norm gathers the slices itself.
template <class P, class T>
TUTTI_DEVICE void norm_of_slices(const GroupView& view, const NormCall& call) {
  const auto norm = [&](Exchange<P>& exchange, Range chunk, auto arrive, auto) {
    const RecvSlots<P> recv_slots = exchange.recv_slots();
    const std::uint32_t slice = Slices{chunk, view.size}.longest();
    const auto locate = [=, out = call.out + chunk.begin](int, std::uint32_t at) {
      const auto owner = static_cast<int>(at / slice);
      return owner == recv_slots.rank ? out + at : recv_slots.place(owner, at % slice);
    };
    return norm_chunk<P, T, 1, true>(call, chunk, 1, locate, arrive);
  };
  allreduce_two_shot<P, T, P::kPackBytes / sizeof(T), Sum<T>, true>(view, call, norm);
}

template <class P, class T, bool TwoShot>
TUTTI_DEVICE void allreduce_rmsnorm(const GroupView& view, const NormCall& call) {
  if (can_norm_in_slots<P>(call)) {
    if constexpr (TwoShot) {
      return norm_of_slices<P, T>(view, call);
    } else {
      if (view.size == 2) return norm_of_terms<P, T, 2>(view, call);
      if (view.size > 2 && view.size <= kMostNormTerms) return norm_of_terms<P, T, kMostNormTerms>(view, call);
    }
  }
  const auto norm_of_output = [&](Range chunk) {
    const auto locate = [out = call.out + chunk.begin](int, std::uint32_t at) { return out + at; };
    norm_chunk<P, T, 1, false>(call, chunk, 1, locate, [] { return true; });
  };
  allreduce_sum<P, T, TwoShot>(view, call, after_writing(norm_of_output));
}

}  // namespace tutti::detail
