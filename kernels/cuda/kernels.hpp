#pragma once

#include "kernels/table.hpp"

namespace tutti::detail {

inline constexpr unsigned kCudaPackBytes = 16;

const KernelTable& cuda_kernels();

}  // namespace tutti::detail
