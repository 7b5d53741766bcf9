// Times each fused step against the calls that it replaces, in bf16 and graph replay, with ranks as threads on one GPU.
// A spaced step is followed by an empty kernel, since in an engine it cannot overlap its launch with the next one's.
// The transport is the environment's. With SOFTNIC_NODES set the ranks use the stand-in.

#include "bench/fused.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <numeric>
#include <random>

#include "tools/harness/mock_engine.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

namespace {

using namespace tutti;
using bench::kHidden;

/// One set-up's plan and graphs can move a step's time by more than fusing does, so many are averaged.
constexpr unsigned kSetUps = 16;
constexpr std::size_t kReplays = 9;
constexpr int kMostRows = 96;
constexpr std::size_t kLogits = 38720;

enum Step : std::size_t { kReduce, kReduceThenNorm, kFusedNorm, kGather, kArgmax, kSteps };
using Times = std::array<double, kSteps>;
/// Each set-up's times, by rows and by whether steps are spaced.
using Results = std::map<std::pair<int, bool>, std::vector<Times>>;

void measure(const Options& options, const harness::Meet& meet, unsigned seed, Results& results) {
  const auto bench = harness::make_engine(options.device, 2 * kReplays * kSteps);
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
  std::mt19937 random{seed};

  // They take turns in a random order, so that all see the same drift and the same neighbours.
  const auto time = [&](const std::array<std::function<void()>, kSteps>& steps, int calls, bool spaced) {
    std::array order{kReduce, kReduceThenNorm, kFusedNorm, kGather, kArgmax};
    std::ranges::shuffle(order, random);
    std::array<std::function<void()>, kSteps> replays;
    for (const Step step : order) {
      replays[step] = bench->capture([&] {
        for (int call = 0; call < calls; ++call) steps[step](), spaced ? bench::launch_nothing(stream) : void();
      });
    }
    const auto start_of = [](Step step, std::size_t turn) { return 2 * (turn * kSteps + step); };
    meet();
    for (std::size_t turn = 0; turn < kReplays; ++turn) {
      std::ranges::shuffle(order, random);
      for (const Step step : order) {
        comm.barrier(stream);  // or a step would pay for the lead that the last one has left some rank
        bench->mark(start_of(step, turn)), replays[step](), bench->mark(start_of(step, turn) + 1);
      }
    }
    bench->synchronize();
    comm.check();
    meet();
    Times medians{};
    for (const Step step : order) {
      std::array<double, kReplays> times{};
      for (std::size_t turn = 0; turn < kReplays; ++turn)
        times[turn] = bench->between(start_of(step, turn), start_of(step, turn) + 1) / calls;
      std::ranges::sort(times), medians[step] = times[kReplays / 2];
    }
    return medians;
  };
  for (const int rows : {1, 6, kMostRows}) {
    const auto reduce = [&] { comm.allreduce(in, in, rows * kHidden, stream); };
    const std::array<std::function<void()>, kSteps> steps{
        reduce, [&] { reduce(), bench::launch_norm(in, residual, weight, rows, 1e-5F, stream); },
        [&] { comm.allreduce_rmsnorm(in, in, residual, weight, rows, kHidden, {1e-5F}, stream); },
        [&] { comm.allgather_last_dim(in, out, rows, kLogits, stream); },
        [&] { comm.argmax(in, reinterpret_cast<std::int64_t*>(out), rows, kLogits, stream); }};
    for (const bool spaced : {false, true}) {
      const Times times = time(steps, rows == kMostRows ? 5 : 100, spaced);
      if (options.rank == 0) results[{rows, spaced}].push_back(times);
    }
  }
  meet();
}

void print(int size, const Results& results) {
  for (const auto& result : results) {
    const auto mean = [&](auto value) {
      return std::transform_reduce(result.second.begin(), result.second.end(), 0.0, std::plus{}, value) / kSetUps;
    };
    const auto of = [&](Step step) { return mean([=](const Times& times) { return times[step]; }); };
    const double gain = of(kReduceThenNorm) - of(kFusedNorm);
    const double variance =
        mean([=](const Times& times) { return std::pow(times[kReduceThenNorm] - times[kFusedNorm] - gain, 2); });
    fmt::print("{:5}{:5}{:>7}{:11.2f}{:11.2f}{:11.2f}{:7.2f}{:7.2f}{:11.2f}{:11.2f}\n", size, result.first.first,
               result.first.second ? "yes" : "no", of(kReduce), of(kReduceThenNorm), of(kFusedNorm), gain,
               std::sqrt(variance / (kSetUps - 1)), of(kGather), of(kArgmax));
  }
}

}  // namespace

int main() try {
  if (harness::count_gpus() == 0) throw Error("there is no GPU\n");
  fmt::print("# {}, microseconds a call on rank 0: means of {} set-ups, and the gain's standard error\n",
             harness::gpu_name(0), kSetUps);
  fmt::print("ranks rows spaced  allreduce  then norm      fused   gain  error  allgather     argmax\n");
  for (const int size : {2, 4}) {
    Results results;
    for (unsigned set_up = 0; set_up < kSetUps; ++set_up) {
      const harness::ReservedPort port;
      harness::throw_any(harness::run_threads(size, [&](int rank, const harness::Meet& meet) {
        Options options = Options::from_env();
        options.rank = rank, options.size = size, options.address = port.address(),
        options.device = harness::gpu_device(0);
        if (std::getenv("SOFTNIC_NODES")) options.hca = fmt::format("node{}_", rank);
        measure(options, meet, set_up, results);
      }));
    }
    print(size, results);
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
