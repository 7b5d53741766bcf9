#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/table.hpp"
#include "lib/communicator/calibration.hpp"
#include "lib/communicator/signature.hpp"
#include "lib/topology/route_summary.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

struct Plan {
  Kernel kernel;
  Chunking chunking;
};

/// Chooses how to run a call. It sees only what all ranks share, so all choose alike: never a pointer or its own
/// platform.
class Planner {
 public:
  Planner() = default;
  Planner(const Options& options, RouteSummary shape, const Costs& costs, bool has_gpus = false);

  /// Chunks are whole rows if an epilogue needs them.
  Plan plan(Collective collective, DType dtype, std::uint64_t bytes, std::uint64_t row_bytes = kLineBytes) const;

 private:
  struct Choice {
    Kernel kernel;
    std::uint8_t blocks;
  };
  /// Choices are made once, for four sizes an octave from a line to 128 MiB.
  static constexpr std::size_t kSizes = 80;

  Choice choose(Collective collective, DType dtype, std::uint64_t bytes) const;
  int most_blocks(std::uint64_t bytes) const;
  Choice cheapest(std::span<const Kernel> kernels, std::uint64_t bytes) const;
  std::uint64_t cost(Kernel kernel, int blocks, std::uint64_t bytes) const;
  bool ring_pays(DType dtype, std::uint64_t bytes) const;
  Chunking chunking(Kernel kernel, DType dtype, int blocks, std::uint64_t bytes,
                    std::uint64_t granule = kLineBytes) const;
  Chunking cut_norm(Kernel kernel, DType dtype, int blocks, std::uint64_t bytes, std::uint64_t row_bytes) const;
  /// The longest chunk whose payloads fit the slots, a relay's too.
  std::uint64_t longest_chunk(Kernel kernel, DType dtype) const;

  int size_ = 1;
  Algorithm algorithm_ = Algorithm::automatic;
  int blocks_ = 0;
  Order order_ = Order::fixed;
  bool has_gpus_ = false;  // on any rank
  RouteSummary summary_;
  Costs costs_{};
  std::array<Choice, kSizes> reductions_{}, gathers_{}, scatters_{};
};

}  // namespace tutti::detail
