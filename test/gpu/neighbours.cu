#include "test/gpu/neighbours.hpp"

#include <cuda_runtime.h>

#include <stdexcept>

namespace tutti::test {
namespace {

__device__ void await_last_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__global__ void pass() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  await_last_kernel();
}

__global__ void copy_early(const volatile int* from, int* to, unsigned count) {
  // From the end, which a collective writes last.
  for (unsigned done = blockIdx.x * blockDim.x + threadIdx.x; done < count; done += gridDim.x * blockDim.x)
    to[count - 1 - done] = from[count - 1 - done];
  await_last_kernel();
}

}  // namespace

void copy_two_kernels_later(const int* from, int* to, int count, Stream stream) {
  cudaFuncAttributes built{};
  cudaFuncGetAttributes(&built, pass);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = built.ptxVersion >= 90;
  const cudaLaunchConfig_t config{16, 256, 0, static_cast<cudaStream_t>(stream.handle()), &early, 1};
  if (cudaLaunchKernelEx(&config, pass) != cudaSuccess ||
      cudaLaunchKernelEx(&config, copy_early, from, to, count) != cudaSuccess)
    throw std::runtime_error("cannot launch the neighbours");
}

}  // namespace tutti::test
