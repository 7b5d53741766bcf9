// A tensor-parallel decode step, captured once and replayed for each token.
// Start it with: tutti run -n 2 -- ./decode-graph

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <iostream>
#include <stdexcept>
#include <tutti/tutti.hpp>

namespace {

constexpr int kHidden = 4096;
constexpr int kLayers = 32;
constexpr int kTokens = 4;

void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

/// Stands in for a rank's shard of a layer: its part of the sum is `hidden + 1` in some columns, and 0 in the rest.
__global__ void layer(const __nv_bfloat16* hidden, __nv_bfloat16* partial, unsigned rank, unsigned size) {
  const unsigned column = blockIdx.x * blockDim.x + threadIdx.x;
  partial[column] = column % size == rank ? __bfloat162float(hidden[column]) + 1 : 0.0F;
}

}  // namespace

int main() try {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::cerr << "there is no GPU\n";
    return 77;
  }
  tutti::Options options = tutti::Options::from_env();
  options.device = tutti::Device::cuda(options.rank % gpus);
  check(cudaSetDevice(options.device.index));
  tutti::Communicator comm{options};

  cudaStream_t stream = nullptr;
  __nv_bfloat16* hidden = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&hidden, 2 * kHidden * sizeof *hidden));
  check(cudaMemsetAsync(hidden, 0, kHidden * sizeof *hidden, stream));
  __nv_bfloat16* partial = hidden + kHidden;

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < kLayers; ++i) {
    layer<<<kHidden / 256, 256, 0, stream>>>(hidden, partial, comm.rank(), comm.size());
    comm.allreduce(partial, hidden, kHidden, stream);
  }
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&step, graph));

  for (int token = 1; token <= kTokens; ++token) {
    __nv_bfloat16 last{};
    check(cudaGraphLaunch(step, stream));
    check(cudaMemcpyAsync(&last, hidden + kHidden - 1, sizeof last, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    comm.check();  // a replay has no other way to report a failure
    if (__bfloat162float(last) != static_cast<float>(token * kLayers)) throw std::runtime_error("wrong result");
    if (comm.rank() == 0) std::cout << "token " << token << ": " << __bfloat162float(last) << '\n';
  }

  check(cudaGraphExecDestroy(step));
  check(cudaGraphDestroy(graph));
  check(cudaFree(hidden));
  check(cudaStreamDestroy(stream));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
