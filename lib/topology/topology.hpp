#pragma once

#include <span>
#include <string>
#include <vector>

#include "lib/topology/rdma.hpp"

namespace tutti::detail {

/// How ranks are joined. It is the same on all of them.
struct Topology {
  /// The same among `members` alone, who are numbered by their places. Paths keep their order.
  Topology among(std::span<const int> members) const;

  std::vector<std::string> hosts;
  std::vector<Node> nodes;
  Cabling cabling;
};

}  // namespace tutti::detail
