#include "lib/communicator/calibration.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;
using Picoseconds = std::chrono::duration<std::int64_t, std::pico>;
/// A call of one tile, and five grids.
using Times = std::array<Picoseconds, 6>;
static_assert(kMostBlocks <= 1 << 4);

/// The usual call, of a decode step, is shorter than the long one by this factor.
constexpr std::uint64_t kLongOverUsual = 8;
/// If the usual call takes longer, the wire is the limit on any grid.
constexpr Picoseconds kSlowCall = 500us;

/// Each trial is timed over a batch of calls, which hides the cost of starting and awaiting it.
constexpr Picoseconds kBatch = 1ms;
constexpr std::int64_t kMostCalls = 32;
/// Threads that have just started may share a core for a while, so passes go on until the times have settled.
constexpr int kFewestPasses = 3;
constexpr int kMostPasses = 12;
constexpr Picoseconds kTimeToSpend = 60ms;

Picoseconds median(const std::vector<Times>& of_ranks, std::size_t index) {
  std::vector<Picoseconds> times(of_ranks.size());
  std::ranges::transform(of_ranks, times.begin(), [&](const Times& each) { return each[index]; });
  std::ranges::sort(times);
  return std::clamp<Picoseconds>(times[times.size() / 2], Picoseconds{1}, 1s);
}

/// Collective. Each trial's best time a call, where the first trial is the least work.
Times best_times(Bootstrap& bootstrap, const RunCalls& run, std::span<const Trial> trials) {
  Times best;
  best.fill(Picoseconds::max());
  const auto calls = [&](std::size_t index) {
    return static_cast<int>(std::clamp<std::int64_t>(kBatch / best[index], 1, kMostCalls));
  };
  Picoseconds spent{};
  for (int pass = 1; pass <= kMostPasses && spent < kTimeToSpend; ++pass) {
    const std::vector of_ranks = bootstrap.run_on_all([&] {
      run(trials[0], 1);  // brings the ranks into step
      Times times{};
      for (std::size_t index = 0; index < trials.size(); ++index)
        times[index] = Picoseconds{run(trials[index], calls(index))} / calls(index);
      return times;
    });
    bool improved = false;
    for (std::size_t index = 0; index < trials.size(); ++index) {
      const Picoseconds time = median(of_ranks, index);
      // The first pass also pays for waking proxies and touching rings, which says nothing of what more would cost.
      if (pass > 1) spent += time * calls(index);
      improved |= time + time / 8 < best[index];
      best[index] = std::min(best[index], time);
    }
    if (pass >= kFewestPasses && !improved && best[0] == std::ranges::min(best)) break;
  }
  return best;
}

struct Fastest {
  Picoseconds latency, time;
  std::uint64_t blocks;
};

/// Collective. A wider grid takes more of the GPU from the engine, so it must be clearly faster. But a packed call
/// may be far longer than its trial, and gain more from a wide grid than that shows, so there it must not be slower.
Fastest fastest_grid(Bootstrap& bootstrap, const RunCalls& run, Trial trial, int most_blocks) {
  std::vector<Trial> trials{{trial.kernel, 1, sizeof(float)}, trial};
  while (trial.blocks < most_blocks) trial.blocks = std::min(2 * trial.blocks, most_blocks), trials.push_back(trial);
  const Times times = best_times(bootstrap, run, trials);
  std::size_t best = 1;
  const Picoseconds least = std::ranges::min(std::span{times}.subspan(1, trials.size() - 1));
  const auto is_better = [&](Picoseconds time) {
    return trial.format == Format::plain ? time + time / 32 < times[best] : time <= least + least / 16;
  };
  for (std::size_t index = best; index < trials.size(); ++index)
    if (is_better(times[index])) best = index;
  return {times[0], times[best], static_cast<std::uint64_t>(trials[best].blocks)};
}

/// Packing must gain a quarter of what it could.
bool gains(Format format, Picoseconds packed, Picoseconds plain) {
  return packed < plain - plain / data_tiles(format) / 4;
}

/// Collective. A packed call takes longer to start and to end, which a long one hides. So this also compares what
/// further bytes cost.
bool gains_when_long(Bootstrap& bootstrap, const RunCalls& run, const Trial& plain, const Trial& packed) {
  const auto shortened = [](Trial trial) {
    return trial.bytes = trial.bytes / 4 / sizeof(float) * sizeof(float), trial;
  };
  const Times times =
      best_times(bootstrap, run,
                 std::array{Trial{plain.kernel, 1, sizeof(float)}, plain, shortened(plain), packed, shortened(packed)});
  return gains(packed.format, times[3], times[1]) || gains(packed.format, times[3] - times[4], times[1] - times[2]);
}

/// Collective. It tries `noise.bytes`, and quarters of that for as long as packing pays.
std::uint64_t size_worth_packing(Bootstrap& bootstrap, const RunCalls& run, const Cost& cost, Trial noise) {
  std::uint64_t size = PackedSizes::kNever;
  for (; noise.bytes >= 2 * data_bytes(noise.format); size = noise.bytes, noise.bytes /= 4) {
    noise.bytes -= noise.bytes % sizeof(float);
    const Trial plain{noise.kernel, cost.blocks_for(noise.bytes), noise.bytes};
    const Trial packed{noise.kernel, noise.blocks, noise.bytes, noise.format};
    const Times times =
        best_times(bootstrap, run, std::array{Trial{plain.kernel, 1, sizeof(float)}, plain, packed, noise});
    const bool has_gained = gains(noise.format, times[2], times[1]);
    if (has_gained && times[3] < times[1] + times[1] / 12) continue;
    // Noise in bf16 loses only latency too. In f32 it takes a put for each annex.
    if (size != PackedSizes::kNever || noise.format != Format::bf16) break;
    const bool is_close = times[2] < times[1] + times[1] / 4;
    return has_gained || (is_close && gains_when_long(bootstrap, run, plain, packed)) ? 4 * noise.bytes : size;
  }
  return size;
}

}  // namespace

Costs measure_costs(Bootstrap& bootstrap, int fewest_blocks, int most_blocks, Packing packing, const RunCalls& run) {
  const auto cost_of = [&](Kernel kernel, std::uint64_t long_bytes) {
    const std::uint64_t bytes = long_bytes / kLongOverUsual / sizeof(float) * sizeof(float);
    const auto [latency, time, blocks] = fastest_grid(bootstrap, run, {kernel, fewest_blocks, bytes}, most_blocks);
    Cost cost{static_cast<std::uint64_t>(latency.count()),
              std::max<std::uint64_t>(std::max(time - latency, Picoseconds{}).count() / bytes, 1), blocks, blocks,
              3 * bytes};
    if (std::cmp_less(blocks, most_blocks) && time < kSlowCall)
      cost.long_blocks =
          fastest_grid(bootstrap, run, {kernel, static_cast<int>(blocks), bytes * kLongOverUsual}, most_blocks).blocks;
    if (packing == Packing::off) return cost;
    // Noise needs the most warps.
    Trial noise{kernel, fewest_blocks, time < kSlowCall ? std::min(bytes * kLongOverUsual, kSampleBytes) : bytes,
                Format::bf16, true};
    if (fewest_blocks < most_blocks)
      noise.blocks = static_cast<int>(fastest_grid(bootstrap, run, noise, most_blocks).blocks);
    cost.packed_blocks = noise.blocks;
    if (packing == Packing::on) return cost;
    cost.packed.bf16 = size_worth_packing(bootstrap, run, cost, noise);
    noise.format = Format::f32;
    if (cost.packed.bf16 <= noise.bytes) cost.packed.f32 = size_worth_packing(bootstrap, run, cost, noise);
    return cost;
  };
  // A rank sends about the same in both, however many peers share it.
  const std::uint64_t one_shot_bytes = kCalibrationBytes / std::max(bootstrap.size() - 1, 1);
  const Cost one_shot = cost_of(Kernel::one_shot, one_shot_bytes);
  if (bootstrap.size() <= 2) return {one_shot, one_shot};
  const Cost two_shot = cost_of(Kernel::two_shot, kCalibrationBytes / 2);
  // One hop takes longer than two only if something disturbed it, and every decode step would pay for that.
  return {one_shot.latency > two_shot.latency ? cost_of(Kernel::one_shot, one_shot_bytes) : one_shot, two_shot};
}

}  // namespace tutti::detail
