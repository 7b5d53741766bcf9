#pragma once

#include <vector>

namespace tutti::detail {

/// What algorithms need to know of the routes. It is the same on all ranks.
struct RouteSummary {
  /// All ranks, neighbours side by side.
  std::vector<int> order;
  /// Whether they form a ring of four or more, with no other cable.
  bool is_ring = false;
  /// How many times, on average, a rank's separate streams to all peers are put again by relays.
  double relayed_streams = 0;
  /// The most of those streams that pass through one rank.
  int most_relayed = 0;
};

}  // namespace tutti::detail
