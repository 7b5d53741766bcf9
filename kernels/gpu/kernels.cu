// Compiled as CUDA or as HIP.

#include "kernels/gpu/kernels.hpp"

#include "kernels/instantiate.hpp"
#include "tutti/platform/native.hpp"

namespace tutti::detail {
namespace {

static_assert(kGpuPackBytes == Native::kPackBytes);

/// A block of 768 leaves a thread 80 registers: too few to take a pack apart into bytes or short integers, or for the
/// kernels that look up ranks in a table.
template <std::size_t Index>
constexpr int kMostThreads = kernel_at(Index) > Kernel::two_shot || dtype_at(Index) < DType::f16 ? 512 : 768;

#ifdef __HIP__
template <std::size_t Index>
__global__ void __launch_bounds__(kMostThreads<Index>) collective(const View, const Call) {
  // The arguments, where they lie. By their names, every thread would copy them to a stack, to index their arrays.
  static_assert(sizeof(View) % alignof(Call) == 0);
  const auto* view = (const View*)__builtin_amdgcn_kernarg_segment_ptr();
  run_kernel<Hip, Index>(*view, *(const Call*)(view + 1));
}
#else
template <std::size_t Index>
__global__ void __launch_bounds__(kMostThreads<Index>, 1)
    collective(const __grid_constant__ View view, const __grid_constant__ Call call) {
  run_kernel<Cuda, Index>(view, call);
}
#endif

}  // namespace

const KernelTable& gpu_kernels() {
  static const KernelTable table = make_table([](auto index) { return &collective<decltype(index)::value>; });
  return table;
}

}  // namespace tutti::detail
