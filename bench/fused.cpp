// Times each fused step against the calls that it replaces, in bf16 and graph replay, with ranks as threads on one GPU.
// The transport is the environment's. With SOFTNIC_NODES set the ranks use the stand-in.

#include "bench/fused.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "tools/harness/threads.hpp"
#include "tools/harness/workbench.hpp"
#include "tutti/tutti.hpp"

namespace {

using namespace tutti;
using bench::kHidden;

constexpr int kCalls = 100;
constexpr int kReplays = 21;
constexpr int kMostRows = 96;
constexpr std::size_t kLogits = 38720;

void measure(const Options& options, const harness::Meet& meet) {
  const auto bench = harness::make_workbench(options.device, kReplays + 1);
  const std::span memory = bench->allocate((options.size + 1) * kMostRows * kLogits * sizeof(bf16));
  bench->copy(memory.data(), std::vector<std::byte>(memory.size()));
  auto* const in = reinterpret_cast<bf16*>(memory.data());
  bf16* const out = in + kMostRows * kLogits;
  bf16* const weight = out + kMostRows * kHidden;
  Communicator comm{options};
  const Stream stream = bench->stream();

  const auto time = [&](const std::function<void()>& call) {
    const auto replay = bench->capture([&] {
      for (int each = 0; each < kCalls; ++each) call();
    });
    meet();
    for (std::size_t mark = 0; mark <= kReplays; ++mark) replay(), bench->mark(mark);
    bench->synchronize();
    comm.check();
    meet();
    std::vector<double> times(kReplays);
    for (std::size_t mark = 0; mark < kReplays; ++mark) times[mark] = bench->between(mark, mark + 1) / kCalls;
    std::ranges::sort(times);
    return times[kReplays / 2];
  };
  for (const int rows : {1, 6, kMostRows}) {
    const auto reduce = [&] { comm.allreduce(in, in, rows * kHidden, stream); };
    const std::array times{time(reduce),
                           time([&] { reduce(), bench::launch_norm(in, out, weight, rows, 1e-5F, stream); }),
                           time([&] { comm.allreduce_rmsnorm(in, in, out, weight, rows, kHidden, {1e-5F}, stream); }),
                           time([&] { comm.allgather_last_dim(in, out, rows, kLogits, stream); }),
                           time([&] { comm.argmax(in, reinterpret_cast<std::int64_t*>(out), rows, kLogits, stream); })};
    if (options.rank == 0)
      fmt::print("{:5}{:5}{:11.1f}{:11.1f}{:11.1f}{:11.1f}{:11.1f}\n", options.size, rows, times[0], times[1], times[2],
                 times[3], times[4]);
  }
  meet();
}

}  // namespace

int main() try {
  if (harness::count_gpus() == 0) throw Error("there is no GPU\n");
  fmt::print("# {}, microseconds a call on rank 0\n", harness::gpu_name(0));
  fmt::print("ranks rows  allreduce  then norm      fused  allgather     argmax\n");
  for (const int size : {2, 4}) {
    const harness::ReservedPort port;
    harness::throw_any(harness::run_threads(size, [&](int rank, const harness::Meet& meet) {
      Options options = Options::from_env();
      options.rank = rank, options.size = size, options.address = port.address(),
      options.device = harness::gpu_device(0);
      if (std::getenv("SOFTNIC_NODES")) options.hca = fmt::format("node{}_", rank);
      measure(options, meet);
    }));
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
