#pragma once

#include "kernels/table.hpp"

namespace tutti::detail {

/// For what every processor of the architecture has: SSE2 on x86-64, NEON on aarch64.
const KernelTable& baseline_kernels();

/// For x86-64 with AVX2 and F16C.
const KernelTable& avx2_kernels();

}  // namespace tutti::detail
