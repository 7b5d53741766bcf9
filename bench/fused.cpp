// Times each fused step against the calls that it replaces, in bf16 and graph replay, with ranks as threads on one GPU.
// A spaced step is followed by an empty kernel, since in an engine it cannot overlap its launch with the next one's.
// The transport is the environment's. With SOFTNIC_NODES set the ranks use the stand-in.

#include "bench/fused.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "tools/harness/threads.hpp"
#include "tools/harness/workbench.hpp"
#include "tutti/tutti.hpp"

namespace {

using namespace tutti;
using bench::kHidden;

constexpr std::size_t kReplays = 41;
constexpr std::size_t kSteps = 5;
constexpr int kMostRows = 96;
constexpr std::size_t kLogits = 38720;

void measure(const Options& options, const harness::Meet& meet) {
  const auto bench = harness::make_workbench(options.device, 2 * kReplays * kSteps);
  const std::span memory = bench->allocate((options.size + 2) * kMostRows * kLogits * sizeof(bf16));
  bench->copy(memory.data(), std::vector<std::byte>(memory.size()));
  auto* const in = reinterpret_cast<bf16*>(memory.data());
  bf16* const out = in + kMostRows * kLogits;
  bf16* const residual = out + options.size * kMostRows * kLogits;
  bf16* const weight = residual + kMostRows * kHidden;
  // A residual of zeros would send the divisions down their slow path.
  bench->copy(reinterpret_cast<std::byte*>(residual), std::vector(kMostRows * kHidden * sizeof(bf16), std::byte{0x3c}));
  Communicator comm{options};
  const Stream stream = bench->stream();

  // They take turns, so that all see the same drift.
  const auto time = [&](std::span<const std::function<void()>> steps, int calls, bool spaced) {
    std::vector<std::function<void()>> replays;
    for (const std::function<void()>& step : steps) {
      replays.push_back(bench->capture([&] {
        for (int call = 0; call < calls; ++call) step(), spaced ? bench::launch_nothing(stream) : void();
      }));
    }
    meet();
    for (std::size_t turn = 0; turn < kReplays * kSteps; ++turn) {
      comm.barrier(stream);  // or a step would pay for the lead that the last one has left some rank
      bench->mark(2 * turn), replays[turn % kSteps](), bench->mark(2 * turn + 1);
    }
    bench->synchronize();
    comm.check();
    meet();
    std::array<std::vector<double>, kSteps> times;
    for (std::size_t turn = 0; turn < kReplays * kSteps; ++turn)
      times[turn % kSteps].push_back(bench->between(2 * turn, 2 * turn + 1) / calls);
    std::array<double, kSteps> medians{};
    for (std::size_t step = 0; step < kSteps; ++step)
      std::ranges::sort(times[step]), medians[step] = times[step][kReplays / 2];
    return medians;
  };
  for (const int rows : {1, 6, kMostRows}) {
    const auto reduce = [&] { comm.allreduce(in, in, rows * kHidden, stream); };
    const std::array<std::function<void()>, kSteps> steps{
        reduce, [&] { reduce(), bench::launch_norm(in, residual, weight, rows, 1e-5F, stream); },
        [&] { comm.allreduce_rmsnorm(in, in, residual, weight, rows, kHidden, {1e-5F}, stream); },
        [&] { comm.allgather_last_dim(in, out, rows, kLogits, stream); },
        [&] { comm.argmax(in, reinterpret_cast<std::int64_t*>(out), rows, kLogits, stream); }};
    for (const bool spaced : {true, false}) {
      const std::array times = time(steps, rows == kMostRows ? 5 : 40, spaced);
      if (options.rank == 0)
        fmt::print("{:5}{:5}{:>7}{:11.2f}\n", options.size, rows, spaced ? "yes" : "no", fmt::join(times, ""));
    }
  }
  meet();
}

}  // namespace

int main() try {
  if (harness::count_gpus() == 0) throw Error("there is no GPU\n");
  fmt::print("# {}, microseconds a call on rank 0\n", harness::gpu_name(0));
  fmt::print("ranks rows spaced  allreduce  then norm      fused  allgather     argmax\n");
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
