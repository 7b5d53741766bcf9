// A decode loop in plain CUDA: a step is captured once as a graph, and replayed for each token.
// Start it with: tutti run -n 2 -- ./decode-graph

#include <cuda_runtime.h>

#include <iostream>
#include <stdexcept>
#include <tutti/tutti.hpp>

namespace {

constexpr int kHidden = 1024;
constexpr int kLayers = 4;
constexpr int kTokens = 16;
constexpr int kSkipped = 77;  // to test runners

void require(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

/// Stands for a rank's share of a layer. Summed over the ranks, it adds 1.
__global__ void run_layer(float* hidden, int rank) { hidden[threadIdx.x] = rank == 0 ? hidden[threadIdx.x] + 1 : 0; }

}  // namespace

int main() try {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) return std::cout << "there is no GPU\n", kSkipped;
  tutti::Options options = tutti::Options::from_env();
  options.device = tutti::Device::cuda(options.rank % gpus);
  require(cudaSetDevice(options.device.index));
  tutti::Communicator comm{options};

  cudaStream_t stream = nullptr;
  float* hidden = nullptr;
  require(cudaStreamCreate(&stream));
  require(cudaMalloc(&hidden, kHidden * sizeof(float)));
  require(cudaMemsetAsync(hidden, 0, kHidden * sizeof(float), stream));

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  for (int layer = 0; layer < kLayers; ++layer) {
    run_layer<<<1, kHidden, 0, stream>>>(hidden, comm.rank());
    comm.allreduce(hidden, hidden, kHidden, stream);
  }
  require(cudaStreamEndCapture(stream, &graph));
  require(cudaGraphInstantiate(&step, graph));

  for (int token = 0; token < kTokens; ++token) {
    require(cudaGraphLaunch(step, stream));
    require(cudaStreamSynchronize(stream));
    comm.check();  // before the token is used
  }
  require(cudaGraphExecDestroy(step));
  require(cudaGraphDestroy(graph));
  comm.close();

  float first = 0;
  require(cudaMemcpy(&first, hidden, sizeof first, cudaMemcpyDeviceToHost));
  if (options.rank == 0) std::cout << first << " layers have run\n";
  return first == kLayers * kTokens ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
