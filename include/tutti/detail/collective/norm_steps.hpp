// How a GPU's block walks the rows of a norm. The planner cuts calls to suit it.
#pragma once

#include <cstdint>

namespace tutti::detail {

/// In a step, each half of the block takes a segment: of two rows, or if they are longer of the same one.
inline constexpr std::uint32_t kNormSegmentBytes = 8 << 10;

constexpr std::uint64_t norm_steps(std::uint64_t rows, std::uint64_t row_bytes) {
  return row_bytes <= kNormSegmentBytes ? (rows + 1) / 2 : rows * ((row_bytes - 1) / kNormSegmentBytes / 2 + 1);
}

/// The norm takes sums of up to this many terms straight from the slots.
inline constexpr int kMostNormTerms = 4;

/// How many steps the registers then hold. They wait for the slots together.
constexpr int norm_steps_in_flight(int terms) { return terms <= 2 ? 2 : 1; }

}  // namespace tutti::detail
