// Plain verbs between the stand-in's nodes, for what must owe none of its time to tutti's transport.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "bench/contender.hpp"
#include "lib/base/owner.hpp"

namespace tutti::bench {

/// A queue pair from each device of each rank to the like device of every other.
class Wiring {
 public:
  struct Path {
    detail::Owner<ibv_context, ibv_close_device> context;
    detail::Owner<ibv_pd, ibv_dealloc_pd> domain;
    detail::Owner<ibv_mr, ibv_dereg_mr> memory;
    detail::Owner<ibv_cq, ibv_destroy_cq> completions;
    std::vector<detail::Owner<ibv_qp, ibv_destroy_qp>> pairs;  // by peer
    std::uint16_t lid = 0;
  };

  /// Registers each rank's memory.
  explicit Wiring(const std::vector<std::span<std::byte>>& memories);

  /// Writes `data`, if there is any, to the peer's `target`, and then `value` to its `flag`.
  void put(int rank, int peer, int path, std::span<const std::byte> data, const void* target, const std::uint64_t* flag,
           std::uint64_t value) const;
  void drop_completions(int rank) const;

 private:
  std::vector<std::array<Path, kDevicesANode>> nodes_;
};

}  // namespace tutti::bench
