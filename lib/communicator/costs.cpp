#include "lib/communicator/costs.hpp"

#include <algorithm>
#include <array>

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;
using Picoseconds = std::chrono::duration<std::int64_t, std::pico>;
constexpr std::size_t kTrials = 4;
using Times = std::array<Picoseconds, kTrials>;

/// A trial is timed over a batch of calls, which hides the cost of starting and awaiting it.
constexpr Picoseconds kBatch = 1ms;
constexpr std::int64_t kMostCalls = 32;
/// Threads that have just started may share a core for a while, so passes go on until the times have settled.
constexpr int kFewestPasses = 3;
constexpr int kMostPasses = 12;
constexpr Picoseconds kTimeForTrials = 200ms;

Picoseconds median(const std::vector<Times>& of_ranks, std::size_t trial) {
  std::vector<Picoseconds> times(of_ranks.size());
  std::ranges::transform(of_ranks, times.begin(), [&](const Times& each) { return each[trial]; });
  std::ranges::sort(times);
  return std::clamp<Picoseconds>(times[times.size() / 2], Picoseconds{1}, 1s);
}

/// Collective. Each cut's best time a call, where the first cut is the least work.
Times best_times(Bootstrap& bootstrap, const RunTrial& run, const std::array<Cut, kTrials>& cuts) {
  Times best;
  best.fill(Picoseconds::max());
  const auto calls = [&](std::size_t trial) {
    return static_cast<int>(std::clamp<std::int64_t>(kBatch / best[trial], 1, kMostCalls));
  };
  Picoseconds spent{};
  for (int pass = 1; pass <= kMostPasses && spent < kTimeForTrials; ++pass) {
    const std::vector of_ranks = bootstrap.together([&] {
      run(cuts[0], 1);  // brings the ranks into step
      Times times{};
      for (std::size_t trial = 0; trial < kTrials; ++trial)
        times[trial] = Picoseconds{run(cuts[trial], calls(trial))} / calls(trial);
      return times;
    });
    bool improved = false;
    for (std::size_t trial = 0; trial < kTrials; ++trial) {
      const Picoseconds time = median(of_ranks, trial);
      // The first pass also pays for waking proxies and touching slots, which says nothing of what more would cost.
      if (pass > 1) spent += time * calls(trial);
      improved |= time + time / 8 < best[trial];
      best[trial] = std::min(best[trial], time);
    }
    if (pass >= kFewestPasses && !improved && best[0] == std::ranges::min(best)) break;
  }
  return best;
}

}  // namespace

Costs measure_costs(Bootstrap& bootstrap, const RunTrial& run) {
  // A rank sends about a slot's worth a context, however many peers share it.
  const std::uint32_t chunk = kPayloadBytes / kLineBytes / std::max(bootstrap.size() - 1, 1) * kLineBytes;
  const auto [empty, many_empty, lone, many] =
      best_times(bootstrap, run, {{{1, kLineBytes}, {kContexts, kLineBytes}, {1, chunk}, {kContexts, chunk}}});

  const auto share = [](Picoseconds time, std::uint64_t among) {
    return std::max<std::uint64_t>(std::max<std::int64_t>(time.count(), 0) / among, 1);
  };
  return {.latency = share(empty, 1),
          .put = share(many_empty - empty, kContexts - 1),
          .lone_byte = share(lone - empty, chunk),
          .byte = share(many - lone - (many_empty - empty), std::uint64_t{kContexts - 1} * chunk)};
}

}  // namespace tutti::detail
