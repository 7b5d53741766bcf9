#pragma once

#include <memory>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/runtime/runtime.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Collective, for ranks on one machine. Gives every inbound part a twin in device memory, proves that all kernels
/// reach all twins, points `view.twins` at them and returns their owner. If any rank cannot, none does.
std::unique_ptr<SharedMemory> make_twins(Bootstrap& bootstrap, Runtime& runtime, const Region& region, View& view,
                                         const Options& options, const Log& log);

}  // namespace tutti::detail
