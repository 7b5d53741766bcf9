#include "lib/costs.hpp"

#include <algorithm>
#include <array>

#include "lib/system/clock.hpp"

namespace tutti::detail {
namespace {

using Picoseconds = std::chrono::duration<std::int64_t, std::pico>;
using Times = std::array<Picoseconds, 4>;

/// A trial is the best of a few batches of calls. One whose single call is longer than a batch is not repeated.
constexpr Picoseconds kBatch = 1ms;
constexpr int kBatches = 3;
constexpr std::int64_t kMostCalls = 32;

Picoseconds time_call(const RunTrial& run, Cut cut, int times) {
  const Time start = Clock::now();
  run(cut, times);
  return std::max(Picoseconds{Clock::now() - start} / times, Picoseconds{1});
}

/// Collective. The median over the ranks, of which the early have waited for the late.
Times agreed_times(Bootstrap& bootstrap, const std::function<Picoseconds(std::size_t trial)>& time) {
  const std::vector all = bootstrap.together([&] {
    Times times{};
    for (std::size_t trial = 0; trial < times.size(); ++trial) times[trial] = time(trial);
    return times;
  });
  Times agreed{};
  for (std::size_t trial = 0; trial < agreed.size(); ++trial) {
    std::vector<Picoseconds> times(all.size());
    std::ranges::transform(all, times.begin(), [&](const Times& each) { return each[trial]; });
    std::ranges::sort(times);
    agreed[trial] = std::clamp<Picoseconds>(times[times.size() / 2], Picoseconds{1}, 1s);
  }
  return agreed;
}

}  // namespace

Costs measure_costs(Bootstrap& bootstrap, const RunTrial& run) {
  // A rank sends about a slot's worth a context, however many peers share it.
  const std::uint32_t chunk = kPayloadBytes / kLineBytes / std::max(bootstrap.size() - 1, 1) * kLineBytes;
  const std::array<Cut, 4> cuts{{{1, kLineBytes}, {kContexts, kLineBytes}, {1, chunk}, {kContexts, chunk}}};

  const Times rough = agreed_times(bootstrap, [&](std::size_t trial) {
    run(cuts[trial], 2);  // wakes the proxies, and touches both slots
    return time_call(run, cuts[trial], 1);
  });
  const auto [empty, many_empty, lone, many] = agreed_times(bootstrap, [&](std::size_t trial) {
    const auto calls = static_cast<int>(std::min(kBatch / rough[trial], kMostCalls));
    Picoseconds best = calls == 0 ? rough[trial] : Picoseconds::max();
    for (int batch = 0; batch < kBatches && calls != 0; ++batch)
      best = std::min(best, time_call(run, cuts[trial], calls));
    return best;
  });

  const auto share = [](Picoseconds time, std::uint64_t among) {
    return std::max<std::uint64_t>(std::max<std::int64_t>(time.count(), 0) / among, 1);
  };
  return {.latency = share(empty, 1),
          .put = share(many_empty - empty, kContexts - 1),
          .lone_byte = share(lone - empty, chunk),
          .byte = share(many - lone - (many_empty - empty), std::uint64_t{kContexts - 1} * chunk)};
}

}  // namespace tutti::detail
