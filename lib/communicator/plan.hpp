#pragma once

#include <cstdint>

#include "kernels/table.hpp"
#include "lib/communicator/calibration.hpp"
#include "lib/communicator/signature.hpp"
#include "lib/topology/route_summary.hpp"
#include "lib/topology/streams.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// A kernel, and how its data travels.
struct Method {
  Kernel kernel;
  Format format = Format::plain;
};

struct Plan : Method {
  Chunking chunking;
};

constexpr bool may_use_ring(const Options& options) {
  return options.algorithm == Algorithm::ring || options.order == Order::any;
}

/// For a group whose ranks are all on the host, and share memory.
constexpr bool may_use_stages(const Options& options) {
  return options.size > 1 && options.algorithm == Algorithm::automatic && options.blocks == 0 &&
         options.packing != Packing::on;
}

/// Memory is never so slow that packing would pay. And whoever sets both algorithm and blocks wants no calibration.
constexpr Packing packing_for(const Options& options, bool has_wires) {
  const bool is_dictated = options.algorithm != Algorithm::automatic && options.blocks != 0;
  return options.packing == Packing::automatic && (!has_wires || is_dictated) ? Packing::off : options.packing;
}

/// A pair's all-reduce has every wire for this one stream. Its puts must be long and many to fill them, unless a CPU or
/// a single block is the limit.
constexpr std::uint32_t multicast_tiles(const Options& options, bool has_gpus, int most_relayed = 0) {
  return options.size == 2 && has_gpus && options.blocks != 1 ? kMostMulticastTiles
                                                              : ring_tiles(options.size, most_relayed);
}

enum class Members { with_gpus, on_hosts, with_stages };

/// Chooses how to run a call. It sees only what all ranks share, so all choose alike: never a pointer or its own
/// platform.
class Planner {
 public:
  Planner() = default;
  /// Every rank can run `most_blocks` at once.
  Planner(const Options& options, RouteSummary shape, const Costs& costs, int most_blocks,
          Members members = Members::with_gpus);

  /// Chunks are whole rows if an epilogue needs them. A norm may get a plain all-reduce, which `Kernel::norm` must
  /// then follow.
  Plan plan(Collective collective, DType dtype, std::uint64_t bytes, std::uint64_t row_bytes = 0) const;
  /// Even chunks of whole tiles, for up to so many blocks.
  Chunking cut(Method method, DType dtype, int blocks, std::uint64_t bytes) const;
  /// For a send, whose receiver follows it.
  Format format_of_message(DType dtype, std::uint64_t bytes) const;

  /// For `Kernel::norm`.
  static Chunking cut_rows(std::uint64_t bytes, std::uint64_t row_bytes);

 private:
  Plan with(Kernel kernel, DType dtype, std::uint64_t bytes) const;
  /// In rank order.
  Kernel reduction_for(std::uint64_t bytes) const;
  const Cost& cost_of(Kernel kernel) const;
  int blocks_for(Method method, std::uint64_t bytes) const;
  bool ring_pays(DType dtype, std::uint64_t bytes) const;
  Chunking cut_ring(DType dtype, std::uint64_t bytes) const;
  Plan plan_epilogue(int threads, std::uint64_t bytes, std::uint64_t row_bytes) const;
  Plan plan_norm(DType dtype, std::uint64_t bytes, std::uint64_t row_bytes) const;
  Chunking pace(Method method, int blocks, std::uint64_t bytes, std::uint64_t chunk_bytes) const;
  /// How much of a call one tile on each stream stands for.
  std::uint64_t tile_bytes(Method method) const;
  /// The most tiles that a call may have written but not read, less one for its header.
  std::uint32_t lead(Method method) const;
  std::uint32_t most_tiles_in_step(Method method) const;
  std::uint32_t ring_round_tiles(DType dtype) const;

  int size_ = 1;
  std::uint32_t multicast_tiles_ = ring_tiles(1);
  Algorithm algorithm_ = Algorithm::automatic;
  Order order_ = Order::fixed;
  int forced_blocks_ = 0, most_blocks_ = 1;
  Members members_ = Members::with_gpus;
  std::uint64_t wave_threshold_ = 0;
  RouteSummary summary_;
  Costs costs_{};
};

}  // namespace tutti::detail
