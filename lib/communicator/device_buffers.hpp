#pragma once

#include <memory>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/runtime/runtime.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Collective, for ranks on one machine. Gives every inbound part a device buffer in device memory, proves that all
/// kernels reach all device buffers, points `view.device buffers` at them and returns their owner. If any rank cannot,
/// none does.
std::unique_ptr<IpcBuffer> make_device_buffers(Bootstrap& bootstrap, Runtime& runtime, const Region& region,
                                               GroupView& view, const Options& options, const Log& log);

}  // namespace tutti::detail
