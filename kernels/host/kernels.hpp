#pragma once

#include "kernels/table.hpp"

namespace tutti::detail {

struct HostKernel {
  void (*run)(const GroupView& view, const void* call);
  std::size_t call_bytes;
};
using HostKernels = std::array<HostKernel, kKernels>;

/// For what every processor of the architecture has: SSE2 on x86-64, NEON on aarch64.
const HostKernels& baseline_kernels();

/// For x86-64 with AVX2 and F16C.
const HostKernels& avx2_kernels();
/// Those for this processor.
const HostKernels& best_kernels();

}  // namespace tutti::detail
