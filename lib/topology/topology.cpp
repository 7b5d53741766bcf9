#include "lib/topology/topology.hpp"

#include <algorithm>
#include <utility>

namespace tutti::detail {

Topology Topology::among(std::span<const int> members) const {
  const auto renumbered = [&](int rank) {
    const auto member = std::ranges::find(members, rank);
    return member == members.end() ? -1 : static_cast<int>(member - members.begin());
  };
  Topology part;
  for (const int member : members) {
    part.hosts.push_back(hosts[member]);
    Node& node = part.nodes.emplace_back(Node{nodes[member].ports});
    for (const int other : members) node.remote |= contains(nodes[member].remote, other) ? only(renumbered(other)) : 0;
  }
  for (PortPair path : cabling.paths) {
    path.low.rank = renumbered(path.low.rank), path.high.rank = renumbered(path.high.rank);
    path.via = renumbered(path.via);
    if (path.high.rank < path.low.rank) std::swap(path.low, path.high);
    if (path.low.rank >= 0) part.cabling.paths.push_back(path);
  }
  return part;
}

}  // namespace tutti::detail
