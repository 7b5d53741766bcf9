#pragma once

#include <memory>
#include <span>

#include "lib/communicator/group.hpp"

namespace tutti::detail {

/// Collective, for ranks on one machine. Gives every rank so many bytes of device memory, verifies that all kernels
/// reach all of them, fills in `addresses` by rank and returns their owner. If any rank cannot, none does.
std::unique_ptr<IpcBuffer> make_device_buffers(Bootstrap& bootstrap, Group& group, std::size_t bytes,
                                               std::span<std::byte*, kMaxRanks> addresses, const Log& log);

}  // namespace tutti::detail
