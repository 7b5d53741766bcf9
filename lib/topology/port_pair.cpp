#include "lib/topology/port_pair.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {

int Node::link_of(int port) const {
  int first = 0;
  while (first != port && !ports[first].pcie.shares_link(ports[port].pcie)) ++first;
  return first;
}

Graph graph_of(std::span<const PortPair> pairs) {
  Graph graph{};
  for (const PortPair& pair : pairs) {
    graph[pair.low.rank] |= only(pair.high.rank);
    graph[pair.high.rank] |= only(pair.low.rank);
  }
  return graph;
}

RankSet reached_from(int source, const Graph& graph, RankSet allowed) {
  RankSet reached = only(source);
  for (RankSet before = 0; std::exchange(before, reached) != reached;)
    for (const int rank : Ranks{before}) reached |= graph[rank] & allowed;
  return reached & ~only(source);
}

PortPairs ways_to_join(Nodes nodes, int low_rank, int low_port, int high_rank, int high_port) {
  const Port& low = nodes[low_rank].ports[low_port];
  const Port& high = nodes[high_rank].ports[high_port];
  PortPairs ways;
  if (!low.usable() || !high.usable() || low.ethernet != high.ethernet) return ways;
  for (int i = 0; i < low.gids.size(); ++i)
    for (int j = 0; j < high.gids.size(); ++j)
      if (low.gids[i].is_ipv4() == high.gids[j].is_ipv4() && low.gids[i].is_v1 == high.gids[j].is_v1 &&
          low.gids[i].is_link_local() == high.gids[j].is_link_local())
        ways.push_back({{low_rank, low_port, i}, {high_rank, high_port, j}, std::min(low.mtu, high.mtu)});
  // All link-local addresses share a subnet, which therefore says nothing about them.
  std::ranges::stable_sort(ways, {}, [&](const PortPair& way) {
    const Gid& a = way.low.gid_in(nodes);
    const Gid& b = way.high.gid_in(nodes);
    return std::tuple{!(a.pinned && b.pinned), a.is_link_local(), !looks_adjacent(nodes, way), a.preference()};
  });
  return ways;
}

bool looks_adjacent(Nodes nodes, const PortPair& pair) {
  return !pair.low.port_in(nodes).ethernet || pair.low.gid_in(nodes).shares_subnet(pair.high.gid_in(nodes));
}

PathKind kind_of(Nodes nodes, const PortPair& path) {
  if (path.low.port_in(nodes).is_tcp) return PathKind::tcp;
  return path.forwarded ? PathKind::forwarded : PathKind::direct;
}

bool is_used(const End& end, std::span<const PortPair> pairs) {
  return std::ranges::any_of(pairs, [&](const PortPair& pair) { return pair.at(end.rank).same_port(end); });
}

std::vector<PeerMap> maps_of(std::span<const PortPair> paths, int size) {
  std::vector<PeerMap> maps(static_cast<std::size_t>(size));
  for (const PortPair& path : paths)
    for (const End& end : {path.low, path.high}) maps[end.rank].peers[path.across(end.rank).rank].push_back(end.port);
  return maps;
}

}  // namespace tutti::detail
