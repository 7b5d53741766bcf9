#pragma once

#include "kernels/table.hpp"

namespace tutti::detail {

/// The handles by which the runtime launches them.
const std::array<const void*, kKernels>& gpu_kernels();

}  // namespace tutti::detail
