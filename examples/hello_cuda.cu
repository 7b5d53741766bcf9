// The shortest CUDA program, which also prints how its peers were reached. Start it with: tutti run -n 2 --
// ./hello-cuda

#include <iostream>

#include "engine.hpp"

int main() try {
  tutti::Options options = tutti::Options::from_env();  // from tutti run, torchrun, mpirun or Slurm
  use_device(0);
  options.device = tutti::Device::cuda(0);  // or Device::hip(0); the default is Device::host()
  tutti::Communicator comm{options};

  Engine engine;
  auto* const stream = static_cast<cudaStream_t>(engine.stream().handle());
  const int count = 1;
  int* const in = engine.allocate<int>(count);
  int* const out = engine.allocate<int>(count);
  const int own = comm.rank() + 1;
  cudaMemcpyAsync(in, &own, sizeof own, cudaMemcpyDefault, stream);

  comm.allreduce(in, out, count, stream);  // eager, or inside a graph capture
  cudaStreamSynchronize(stream);
  comm.check();  // throws tutti::Error if anything has failed

  const int sum = engine.read(out, count).front();
  if (comm.rank() != 0) return 0;
  std::cout << "1 + ... + " << comm.size() << " = " << sum << '\n';
  const std::vector<tutti::PathInfo> paths = comm.describe();
  const std::vector<tutti::PathStats> stats = comm.stats();  // in the same order
  for (std::size_t i = 0; i < paths.size(); ++i)
    std::cout << "rank " << paths[i].peer << ": " << paths[i].text << ": " << stats[i].bytes << " bytes\n";
  return 2 * sum == comm.size() * (comm.size() + 1) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
