#pragma once

#include <array>
#include <bit>
#include <span>
#include <vector>

#include "lib/topology/port_pair.hpp"
#include "lib/topology/route_summary.hpp"

namespace tutti::detail {

/// How a rank's streams reach the others over its cables. Their pieces take turns on `kRoutes` trees of shortest ways.
/// Where there is a choice, the trees differ, so that both ways round a ring and all PCIe links carry alike, and so do
/// a few pieces in a row, which are all that a small call has. Pure logic.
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
  Hop hop(int source, int route, int rank) const { return hops_[source][route][rank]; }
  /// The ranks to which `rank` passes it on, the one with the longest way ahead first.
  std::vector<int> next_ranks(int source, int route, int rank) const;
  /// `rank`, and all that is reached through it.
  RankSet subtree(int source, int route, int rank) const;
  /// The relays between `source` and `peer`, nearest first.
  std::vector<int> relays(int source, int route, int peer) const;

  const RouteSummary& summary() const { return summary_; }

 private:
  class Balancer;

  int subtree_size(int source, int route, int rank) const { return std::popcount(subtree(source, route, rank)); }
  void summarize(std::span<const PortPair> paths);

  int size_;
  Graph reached_{};
  std::vector<std::array<std::array<Hop, kMaxRanks>, kRoutes>> hops_;
  RouteSummary summary_;
};

}  // namespace tutti::detail
