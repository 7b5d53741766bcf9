// Compiled as CUDA or as HIP.

#include "kernels/gpu/kernels.hpp"

#include "kernels/instantiate.hpp"
#include "tutti/detail/platform/entry.hpp"

namespace tutti::detail {

const std::array<const void*, kKernels>& gpu_kernels() {
  static const auto table = make_table<Native>([]<class Which>(Which) {
    return reinterpret_cast<const void*>(&entry<Which, Which::kThreads, GroupView, typename Which::Arguments>);
  });
  return table;
}

}  // namespace tutti::detail
