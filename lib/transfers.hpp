#pragma once

#include <span>

#include "lib/core.hpp"

namespace tutti::detail {

/// Communicator::send_recv, but for its check that buffers are separate.
void send_recv(Core& core, std::span<const Transfer> group, Stream stream, bool may_overlap = true);

/// The same for the library's own business, in the host's memory. It blocks, and uses neither the users' channels nor
/// the GPU.
void send_recv_aside(Core& core, std::span<const Transfer> group);

}  // namespace tutti::detail
