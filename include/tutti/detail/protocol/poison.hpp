// What a failed call leaves in its output: all bits set, which is a NaN of every floating-point type and no index.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/context.hpp"

namespace tutti::detail {

template <class P>
TUTTI_DEVICE void poison(std::byte* buffer, std::uint64_t bytes) {
  if constexpr (P::kOneGroup) {
    if (bytes != 0) __builtin_memset(buffer, 0xff, bytes);
  } else {
    constexpr Pack<std::uint32_t, 4> kOnes{{~0U, ~0U, ~0U, ~0U}};
    TUTTI_ROLLED
    for (std::uint64_t at = P::thread() * sizeof kOnes; at < bytes; at += P::threads() * sizeof kOnes)
      P::store_buffer(buffer + at, kOnes, static_cast<std::uint32_t>(least<std::uint64_t>(sizeof kOnes, bytes - at)));
  }
}

/// Ends a group's part in a call. If that has failed, it calls `poison_outputs()` once all groups have stopped.
///
/// A call's groups add `kContexts` to one word between them. Those that succeed neither wait nor fence: the worst that
/// could land late is a right result.
template <class P, class PoisonOutputs>
TUTTI_DEVICE void conclude(const GroupView& view, const Call& call, bool succeeded, PoisonOutputs poison_outputs) {
  if (!P::kOneGroup && call.chunking.contexts > 1) {
    std::uint64_t* const stopped = &view.states[0].stopped;
    const int share = P::group() == 0 ? kContexts + 1 - call.chunking.contexts : 1;
    if (succeeded) {
      if (P::thread() == 0) P::fetch_add(stopped, share);
      return;
    }
    P::all(true);
    if (P::thread() == 0) {
      P::add_release(stopped, share);
      for (std::uint64_t polls = 0; P::load_acquire(stopped) % kContexts != 0; ++polls) P::relax(polls);
      // Every call needs this context, whose group may have succeeded. No later one may pass poison on as data.
      P::exchange(&view.states[0].sequence, kHeld);
    }
  }
  if (succeeded) return;
  P::all(true);
  poison_outputs();
}

}  // namespace tutti::detail
