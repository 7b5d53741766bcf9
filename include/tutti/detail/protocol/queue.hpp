#pragma once

#include <cstdint>

#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

/// The command that a kernel has queued as `sequence` on a context, if it is there yet.
template <class P>
const SlotCommand* queued_command(const OutboundHead& head, int context, std::uint64_t sequence) {
  const SlotCommand& command = head.queues[context][sequence & 1];
  // Acquire: on Arm the other fields could otherwise be read before the sequence that guards them.
  return P::load_acquire(&command.sequence) == sequence ? &command : nullptr;
}

}  // namespace tutti::detail
