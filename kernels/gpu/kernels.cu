// Compiled as CUDA or as HIP.

#include "kernels/gpu/kernels.hpp"

#include "kernels/instantiate.hpp"
#include "tutti/detail/platform/entry.hpp"

namespace tutti::detail {
namespace {

static_assert(kGpuPackBytes == Native::kPackBytes);

/// A block of 768 leaves a thread 80 registers: too few to take a pack apart into bytes or short integers, or for the
/// kernels that look up ranks in a table.
template <class Which>
constexpr int kMostThreads = Which::kKernel > Kernel::two_shot || Which::kDType < DType::f16 ? kFixedThreads : 768;

}  // namespace

const std::array<const void*, kKernels>& gpu_kernels() {
  static const auto table = make_table<Native>([]<class Which>(Which) {
    return reinterpret_cast<const void*>(&entry<Which, kMostThreads<Which>, GroupView, typename Which::Arguments>);
  });
  return table;
}

}  // namespace tutti::detail
