// Two blocks each put 4 KiB into the next rank's window. Start it with: tutti run -n 3 -- ./pass-on

#include <algorithm>
#include <iostream>

#include "launch.hpp"

namespace {

__global__ void pass_on(const TUTTI_GRID_CONSTANT tutti::ContextsView view, tutti::WindowView window) {
  const tutti::Context context{view, static_cast<int>(blockIdx.x)};
  const tutti::WorldRank next{(view.world.rank.value + 1) % view.world.size};
  const std::size_t mine = blockIdx.x * std::size_t{8192};
  context.put(tutti::Block{}, next, window.at(mine + 4096), window.at(mine), 4096, tutti::Signal{0});
  if (!context.wait_for_more(tutti::Block{}, tutti::Signal{0})) return;  // comm.check() will say why
}

}  // namespace

int main() try {
  tutti::Options options = tutti::Options::from_env();
  options.device = use_device(options.rank);
  tutti::Communicator comm{options};
  const tutti::Contexts contexts = comm.make_contexts({.contexts = 2, .signals = 1});  // collective
  const tutti::Window window = comm.make_window(1 << 20);                              // collective
  for (const std::size_t start : {0, 8192})
    std::ranges::fill(window.bytes().subspan(start, 4096), static_cast<std::byte>(comm.rank() + 1));

  pass_on<<<2, 256>>>(contexts.view(), window.view());
  cudaDeviceSynchronize();
  comm.check();

  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  const auto arrived = std::ranges::count(window.bytes(), static_cast<std::byte>(previous + 1));
  std::cout << std::to_string(arrived) + " bytes are rank " + std::to_string(previous) + "'s\n";
  return arrived >= 8192 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
