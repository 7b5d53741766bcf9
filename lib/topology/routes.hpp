#pragma once

#include <array>
#include <span>
#include <vector>

#include "lib/topology/port_pair.hpp"
#include "lib/topology/route_summary.hpp"

namespace tutti::detail {

/// How what each rank sends on each context reaches the others over RDMA: along a tree of shortest routes. Where there
/// is a choice, contexts take turns, so that both ways round a ring and all PCIe links carry alike, and so do the first
/// one, two or four contexts, which are all that a small call uses. Pure logic.
class Routes {
 public:
  /// How a rank is reached.
  struct Hop {
    int from = -1;
    int path = -1;  // an index into the paths
  };

  Routes(Nodes nodes, std::span<const PortPair> paths);

  /// The ranks with a route from and to `source`.
  RankSet reached(int source) const { return reached_[source]; }
  Hop hop(int source, int context, int rank) const { return hops_[source][context][rank]; }
  /// The ranks to which `rank` passes it on, the one with the longest way ahead first.
  std::vector<int> next_ranks(int source, int context, int rank) const;
  /// `rank`, then all that is reached through each of its next ranks in turn.
  std::vector<int> subtree(int source, int context, int rank) const;
  /// The relays between `source` and `peer`, nearest first.
  std::vector<int> relays(int source, int context, int peer) const;

  const RouteSummary& summary() const { return summary_; }

 private:
  class Balancer;

  int subtree_size(int source, int context, int rank) const;
  void summarize(std::span<const PortPair> paths);

  int size_;
  Graph reached_{};
  std::vector<std::array<std::array<Hop, kMaxRanks>, kContexts>> hops_;
  RouteSummary summary_;
};

}  // namespace tutti::detail
