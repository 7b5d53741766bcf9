#pragma once

#include <cstdint>

#include "kernels/table.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

struct Plan {
  Kernel kernel;
  Cut cut;
};

/// Chooses how to run a call. It sees only what all ranks share, so all choose alike: never a pointer or a platform.
class Planner {
 public:
  explicit Planner(const Options& options)
      : size_(options.size), algorithm_(options.algorithm), blocks_(options.blocks) {}

  Plan plan(Collective collective, std::uint64_t bytes) const;

 private:
  int size_;
  Algorithm algorithm_;
  int blocks_;
};

}  // namespace tutti::detail
