// A real engine never waits for a kernel, so nothing here may synchronise the device once one could be running.

#include <cuda_runtime_api.h>

#include <cstring>
#include <map>
#include <mutex>

#include "sdma/memory.hpp"
#include "sdma/packets.hpp"

namespace softsdma {
namespace {

void check(cudaError_t code) { require(code == cudaSuccess, "CUDA: {}", cudaGetErrorString(code)); }

/// Other threads may be capturing graphs.
void ignore_captures() {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode));
}

class Gpu {
 public:
  Gpu() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    void* memory = nullptr;
    check(cudaMalloc(&memory, 8192));
    copy(memory, static_cast<std::byte*>(memory) + 4096, 4096);  // a first copy may load code
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
    check(cudaStreamSynchronize(stream_));
  }

  std::mutex mutex;
  std::multimap<std::size_t, void*> spare;

 private:
  cudaStream_t stream_{};
};

Gpu& gpu() {
  static Gpu& one = *new Gpu;
  return one;
}

}  // namespace

void* allocate(std::size_t bytes) {
  const std::scoped_lock lock{gpu().mutex};
  void* memory = nullptr;
  if (const auto found = gpu().spare.extract(bytes))
    memory = found.mapped();
  else
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  return std::memset(memory, 0, bytes);
}

void release(void* memory, std::size_t bytes) {
  const std::scoped_lock lock{gpu().mutex};
  gpu().spare.emplace(bytes, memory);
}

void copy(void* to, const void* from, std::size_t bytes) { ignore_captures(), gpu().copy(to, from, bytes); }

}  // namespace softsdma
