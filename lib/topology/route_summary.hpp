#pragma once

#include <vector>

namespace tutti::detail {

/// What algorithms need to know of the routes. It is the same on all ranks.
struct RouteSummary {
  /// All ranks, neighbours side by side.
  std::vector<int> order;
  /// Whether they form a ring of four or more, with no other cable.
  bool is_ring = false;
  /// The most ranks that one put is meant for.
  int widest_subtree = 1;
  /// How many times, on average, a rank's separate payloads for all peers are put again by relays.
  double relayed_payloads = 0;
  /// The most RDMA paths between two ranks.
  int most_paths = 1;

  /// Whether contexts take different paths or relays to some peer.
  bool is_striped() const { return most_paths > 1 || relayed_payloads != 0; }
};

}  // namespace tutti::detail
