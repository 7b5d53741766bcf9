// How a group gets its planner: by running the calibration's trials on its own kernels and paths.

#include <algorithm>
#include <bit>
#include <random>
#include <vector>

#include "lib/communicator/group.hpp"

namespace tutti::detail {
namespace {

/// As bf16 and as f32: values whose exponents are spread as activations' are, and then noise.
std::vector<std::uint16_t> make_samples() {
  std::vector<std::uint16_t> samples(2 * kSampleBytes / sizeof(bf16));
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): any will do
  const std::span noise = std::span{samples}.last(samples.size() / 2);
  for (std::size_t i = 0; i < noise.size(); ++i) {
    const auto bits = static_cast<std::uint32_t>(random());
    noise[i] = bits >> 16, samples[i] = (noise[i] & 0x807f) | (127 - std::countr_zero(bits)) << 7;
  }
  return samples;
}

}  // namespace

void Group::make_planner(Bootstrap& bootstrap, const RouteSummary& summary, Packing packing, int resident_blocks,
                         const Log& log) {
  // A kernel's blocks wait for each other, so they must all fit, even if all ranks share one GPU.
  const bool has_gpus = resident_blocks != 0;
  int most_blocks = has_gpus ? std::clamp(resident_blocks / size(), 1, kMostBlocks) : kMostBlocks;
  if (!has_gpus && options_.blocks == 0) most_blocks = 1;

  const Members without_gpus = stages_[0] ? Members::with_stages : Members::on_hosts;
  const Members members = has_gpus ? Members::with_gpus : without_gpus;
  planner_ = Planner{options_, summary, {}, most_blocks, members};
  const bool has_grids = most_blocks > 1 && options_.blocks == 0;
  const bool has_algorithms = size() > 2 && options_.algorithm == Algorithm::automatic;
  if (size() > 1 && (has_grids || has_algorithms || packing == Packing::automatic))
    planner_ = Planner{options_, summary, calibrate(bootstrap, most_blocks, packing, log), most_blocks, members};
}

Costs Group::calibrate(Bootstrap& bootstrap, int most_blocks, Packing packing, const Log& log) {
  std::byte* scratch = nullptr;
  bootstrap.run_on_all([&] {
    const std::vector samples = packing != Packing::off ? make_samples() : std::vector<std::uint16_t>{};
    const std::span bytes = std::as_bytes(std::span{samples});
    scratch = runtime_->allocate(kCalibrationBytes + bytes.size());
    if (!bytes.empty()) runtime_->fill(scratch + kCalibrationBytes, bytes);
  });
  const auto run = [&](const Trial& trial, int times) {
    const std::uint64_t bytes = trial.bytes;
    const DType dtype = trial.format == Format::bf16 ? DType::bf16 : DType::f32;
    const Header header = Signature{.dtype = dtype, .width = bytes / size_of(dtype)}.encode();
    const Chunking chunking = planner_.cut({trial.kernel, trial.format}, dtype, trial.blocks, bytes);
    const std::byte* const in =
        trial.format == Format::plain ? scratch : scratch + kCalibrationBytes + trial.is_noise * kSampleBytes;
    const Time start = Clock::now();
    try {
      runtime_->run(table_index(trial.kernel, dtype, Op::sum, trial.format), view_,
                    {in, scratch, bytes, bytes, header, chunking, Op::sum}, times);
      if (host_progress_) host_progress_->finish_call();
    } catch (const std::exception& error) {
      health_->abort(fmt::format("rank {} failed: {}", rank(), error.what()));  // the others' kernels are waiting
    }
    check();
    return Clock::now() - start;
  };
  const int forced = std::min(options_.blocks, most_blocks);
  const Costs costs = measure_costs(bootstrap, std::max(forced, 1), forced != 0 ? forced : most_blocks, packing, run);
  const auto show = [&](std::string_view name, const Cost& cost) {
    log.info("{} takes {:.1f} us and then {:.3g} GB/s, on {} blocks, or {} if it is long", name,
             static_cast<double>(cost.latency) / 1e6, 1e3 / static_cast<double>(cost.byte), cost.blocks,
             cost.long_blocks);
    for (const auto& [type, bytes] : {std::pair{"bf16", cost.packed.bf16}, {"f32", cost.packed.f32}})
      if (bytes != PackedSizes::kNever)
        log.info("{} packs {} from {} KiB, on {} blocks", name, type, bytes >> 10, cost.packed_blocks);
  };
  show("one-shot", costs.one_shot);
  if (size() > 2) show("two-shot", costs.two_shot);
  return costs;
}

}  // namespace tutti::detail
