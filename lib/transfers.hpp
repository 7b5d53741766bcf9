#pragma once

#include <span>

#include "lib/core.hpp"

namespace tutti::detail {

/// Communicator::send_recv, but for its check that buffers are separate.
void send_recv(Core& core, std::span<const Transfer> group, Stream stream, bool may_overlap = true);

/// If the communicator has failed, sets every bit of the group's receive buffers, in the stream's order.
void poison_receives(Core& core, std::span<const Transfer> group, Stream stream);

/// Makes a call of several steps, whose outputs are the receive buffers of `outputs`. After a failure a step throws,
/// and the later ones never get to poison them.
template <class Steps>
void in_steps(Core& core, std::span<const Transfer> outputs, Stream stream, Steps steps) {
  try {
    steps();
  } catch (const Error&) {
    poison_receives(core, outputs, stream);
    throw;
  }
}

/// `send_recv` for the library's own business, in the host's memory. It blocks, and uses neither the users' channels
/// nor the GPU.
void send_recv_aside(Core& core, std::span<const Transfer> group);

}  // namespace tutti::detail
