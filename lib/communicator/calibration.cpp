#include "lib/communicator/calibration.hpp"

#include <algorithm>
#include <array>

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;
using Picoseconds = std::chrono::duration<std::int64_t, std::pico>;
constexpr std::size_t kCases = 4;
using Times = std::array<Picoseconds, kCases>;

/// Each chunking is timed over a batch of calls, which hides the cost of starting and awaiting it.
constexpr Picoseconds kBatch = 1ms;
constexpr std::int64_t kMostCalls = 32;
/// Threads that have just started may share a core for a while, so passes go on until the times have settled.
constexpr int kFewestPasses = 3;
constexpr int kMostPasses = 12;
constexpr Picoseconds kTimeToSpend = 200ms;

Picoseconds median(const std::vector<Times>& of_ranks, std::size_t index) {
  std::vector<Picoseconds> times(of_ranks.size());
  std::ranges::transform(of_ranks, times.begin(), [&](const Times& each) { return each[index]; });
  std::ranges::sort(times);
  return std::clamp<Picoseconds>(times[times.size() / 2], Picoseconds{1}, 1s);
}

/// Collective. Each cut's best time a call, where the first cut is the least work.
Times best_times(Bootstrap& bootstrap, const RunCalls& run, const std::array<Chunking, kCases>& chunkings) {
  Times best;
  best.fill(Picoseconds::max());
  const auto calls = [&](std::size_t index) {
    return static_cast<int>(std::clamp<std::int64_t>(kBatch / best[index], 1, kMostCalls));
  };
  Picoseconds spent{};
  for (int pass = 1; pass <= kMostPasses && spent < kTimeToSpend; ++pass) {
    const std::vector of_ranks = bootstrap.run_on_all([&] {
      run(chunkings[0], 1);  // brings the ranks into step
      Times times{};
      for (std::size_t index = 0; index < kCases; ++index)
        times[index] = Picoseconds{run(chunkings[index], calls(index))} / calls(index);
      return times;
    });
    bool improved = false;
    for (std::size_t index = 0; index < kCases; ++index) {
      const Picoseconds time = median(of_ranks, index);
      // The first pass also pays for waking proxies and touching slots, which says nothing of what more would cost.
      if (pass > 1) spent += time * calls(index);
      improved |= time + time / 8 < best[index];
      best[index] = std::min(best[index], time);
    }
    if (pass >= kFewestPasses && !improved && best[0] == std::ranges::min(best)) break;
  }
  return best;
}

}  // namespace

Costs measure_costs(Bootstrap& bootstrap, const RunCalls& run) {
  // A rank sends about a slot's worth a context, however many peers share it.
  const std::uint32_t chunk = kPayloadBytes / kLineBytes / std::max(bootstrap.size() - 1, 1) * kLineBytes;
  const auto [empty, many_empty, single_context, many] =
      best_times(bootstrap, run, {{{1, kLineBytes}, {kContexts, kLineBytes}, {1, chunk}, {kContexts, chunk}}});

  const auto allocation = [](Picoseconds time, std::uint64_t among) {
    return std::max<std::uint64_t>(std::max<std::int64_t>(time.count(), 0) / among, 1);
  };
  return {.latency = allocation(empty, 1),
          .put = allocation(many_empty - empty, kContexts - 1),
          .single_context_byte = allocation(single_context - empty, chunk),
          .byte = allocation(many - single_context - (many_empty - empty), std::uint64_t{kContexts - 1} * chunk)};
}

}  // namespace tutti::detail
