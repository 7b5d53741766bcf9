// What the ranks of a benchmark send, and the check of what they get.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tutti/dtype.hpp"

namespace tutti::bench {

/// Each rank's values, which repeat without end.
class Inputs {
 public:
  /// `source` is `bell` for normally distributed values, `random` for any bits, or a file from record.py. Each rank
  /// gets an equal part of a file.
  Inputs(const std::string& source, int ranks);

  std::vector<bf16> of(int rank, std::size_t first, std::size_t count) const;

  // Whether `got` is right, for the values from `first` on.

  bool is_copy(std::span<const bf16> got, int rank, std::size_t first) const;
  /// It must be the sum in rank order, unless a contender `may_round` at each step of an order of its own.
  bool is_sum(std::span<const bf16> got, std::size_t first, bool may_round) const;

 private:
  std::vector<std::vector<bf16>> by_rank_;
  std::vector<bf16> sums_;
  std::vector<float> tolerances_;
};

}  // namespace tutti::bench
