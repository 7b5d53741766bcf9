#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "kernels/table.hpp"
#include "lib/bootstrap/bootstrap.hpp"

namespace tutti::detail {

/// From how many bytes on each type is packed.
struct PackedSizes {
  static constexpr std::uint64_t kNever = std::uint64_t{1} << 56;

  Format format_for(DType dtype, std::uint64_t bytes) const {
    return bytes >= (dtype == DType::bf16 ? bf16 : f32) ? packed_format(dtype) : Format::plain;
  }

  std::uint64_t bf16 = kNever, f32 = kNever;
};

/// What an all-reduce costs this communicator, in picoseconds. Whole calls are timed, so the platform, the transport
/// and the hops to the farthest peer are all in it. Integers, so that unlike processors plan alike.
struct Cost {
  std::uint64_t of(std::uint64_t bytes) const { return latency + bytes * byte; }
  int blocks_for(std::uint64_t bytes) const { return static_cast<int>(bytes < long_from ? blocks : long_blocks); }

  std::uint64_t latency = 0, byte = 0;
  /// The fastest grids. More blocks keep more loads in flight, but their polling takes the bus from the data, which
  /// matters less in a long call.
  std::uint64_t blocks = 1, long_blocks = 1;
  std::uint64_t long_from = 0;  // in bytes
  /// Where packing is faster, and on which grid.
  PackedSizes packed{};
  std::uint64_t packed_blocks = 1;
};

struct Costs {
  Cost one_shot, two_shot;
};

/// The most bytes that `measure_costs` has a call take.
inline constexpr std::size_t kCalibrationBytes = 2 << 20;
/// And a packed one.
inline constexpr std::size_t kSampleBytes = 1 << 20;

struct Trial {
  Kernel kernel;
  int blocks;
  std::uint64_t bytes;
  Format format = Format::plain;
  bool is_noise = false;  // or its data packs
};

/// Makes an all-reduce `times` times in a row, and returns how long that took.
using RunCalls = std::function<std::chrono::nanoseconds(const Trial& trial, int times)>;

/// Collective. It tries grids from `fewest_blocks` to `most_blocks`, by doubling. All ranks get the same costs.
Costs measure_costs(Bootstrap& bootstrap, int fewest_blocks, int most_blocks, Packing packing, const RunCalls& run);

}  // namespace tutti::detail
