#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "lib/bootstrap/bootstrap.hpp"
#include "tutti/detail/protocol/call.hpp"

namespace tutti::detail {

/// What a one-shot exchange costs this communicator, in picoseconds. Whole calls are timed, so the platform, the
/// transport and the hops to the farthest peer are all in it. Integers, so that unlike processors plan alike.
struct Costs {
  std::uint64_t latency;              // of an empty one
  std::uint64_t put;                  // what each further chunk adds, however short
  std::uint64_t single_context_byte;  // through one context: staged, sent and read in turn
  std::uint64_t byte;                 // through all contexts at once, and so at the slowest stage
};

/// The most bytes that `measure_costs` has a call take.
inline constexpr std::size_t kCalibrationBytes = std::size_t{kContexts} * kPayloadBytes;

/// Makes a one-shot all-reduce of one chunk a context, `times` times in a row, and returns how long that took.
using RunCalls = std::function<std::chrono::nanoseconds(Chunking chunking, int times)>;

/// Collective. All ranks get the same costs.
Costs measure_costs(Bootstrap& bootstrap, const RunCalls& run);

}  // namespace tutti::detail
