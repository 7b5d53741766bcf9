// The round trip of a put with a signal between two ranks on GPU 0, as threads, so that their kernels run together.
// The environment names the transport and the copy engine's threshold. With SOFTNIC_NODES set they use the stand-in.

#include "bench/puts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "tools/harness/mock_engine.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

namespace tutti::bench {
namespace {

constexpr std::size_t kLongest = 4 << 20;
constexpr int kRounds = 100;

void measure(const Options& options, const harness::Meet& meet) {
  const auto bench = harness::make_engine(options.device, 2);
  Communicator comm{options};
  const Contexts contexts = comm.make_contexts({.signals = 1});
  const Window window = comm.make_window(2 * kLongest, Memory::device);
  launch({contexts.view(), window.view(), 0, 0}, bench->stream());  // loads the kernel, while no rank spins
  bench->synchronize();
  meet();

  for (std::size_t bytes = 8; bytes <= kLongest; bytes = std::max<std::size_t>(2 * bytes, 4 << 10)) {
    std::array<double, 11> times{};
    for (double& time : times) {
      launch({contexts.view(), window.view(), bytes, 1}, bench->stream());  // brings the ranks into step
      bench->mark(0);
      launch({contexts.view(), window.view(), bytes, kRounds}, bench->stream());
      bench->mark(1);
      bench->synchronize();
      comm.check();
      time = bench->between(0, 1) / kRounds;
    }
    std::ranges::sort(times);
    if (options.rank == 0) fmt::print("{:7} bytes: {:6.1f} us a round trip\n", bytes, times[times.size() / 2]);
  }
  meet();
}

}  // namespace
}  // namespace tutti::bench

int main() try {
  using namespace tutti;
  if (harness::count_gpus() == 0) throw Error("there is no GPU\n");
  const harness::ReservedPort port;
  const Options shared = Options::from_env();
  harness::throw_any(harness::run_threads(2, [&](int rank, const harness::Meet& meet) {
    Options options = shared;
    options.rank = rank, options.size = 2, options.address = port.address();
    options.device = Device::cuda(0), options.window_bytes = 2 * bench::kLongest;
    if (std::getenv("SOFTNIC_NODES")) options.hca = fmt::format("node{}_", rank);
    bench::measure(options, meet);
  }));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
