#include "lib/topology/manual_map.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

std::string fault_of(const End& end, Nodes nodes) {
  const auto& ports = nodes[end.rank].ports;
  if (end.port < ports.size())
    return ports[end.port].usable() ? "" : fmt::format("on rank {}, {}", end.rank, ports[end.port].problem());
  std::vector<std::string> known;
  for (const Port& port : ports) known.push_back(fmt::format("{} is {}", known.size(), port.name.view()));
  return fmt::format("rank {} has no device {} ({})", end.rank, end.port,
                     known.empty() ? "it has no RDMA device" : fmt::to_string(fmt::join(known, ", ")));
}

/// Takes the addresses, the MTU and the rank in between from what is `known` of these ports, if anything is.
ProbeResult resolve(const PortPair& named, Nodes nodes, const PortPairs& known) {
  for (const End& end : {named.low, named.high})
    if (std::string fault = fault_of(end, nodes); !fault.empty()) return {named, std::move(fault)};
  if (const auto match = std::ranges::find_if(known, [&](const PortPair& each) { return each.same_ports(named); });
      match != known.end())
    return {*match};
  const PortPairs ways = ways_to_join(nodes, named.low.rank, named.low.port, named.high.rank, named.high.port);
  if (ways.empty())
    return {named, fmt::format("{} and {} differ in link layer or kind of address", named.low.text(nodes),
                               named.high.text(nodes))};
  return {{ways[0].low, ways[0].high, ways[0].mtu, named.forwarded}};
}

}  // namespace

ProbeResults paths_named(std::span<const PeerMap> maps, Nodes nodes, const PortPairs& found, int opposite_paths) {
  const Graph adjacent = graph_of(found);
  PortPairs known = forwarding_candidates(nodes, choose_direct(nodes, found));
  known.insert(known.end(), found.begin(), found.end());
  ProbeResults paths;
  for (int low = 0; std::cmp_less(low, nodes.size()); ++low) {
    for (const int high : Ranks{nodes[low].remote & ~ranks_below(low)}) {
      const PeerMap::Devices& here = maps[low].peers[high];
      const PeerMap::Devices& there = maps[high].peers[low];
      const bool forwarded = !contains(adjacent[low], high);
      for (int i = 0; i < here.size(); ++i) {
        ProbeResult& path =
            paths.emplace_back(resolve({{low, here[i], 0}, {high, there[i], 0}, 0, forwarded}, nodes, known));
        if (path.worked() && path.pair.via >= 0 && opposite_paths != 0 && opposite_paths != here.size())
          path.fault =
              fmt::format("the setting of opposite paths asks for {} there, not {}", opposite_paths, here.size());
      }
    }
  }
  return paths;
}

std::string explain(const ProbeResult& failed, std::span<const PeerMap> maps) {
  const int low = failed.pair.low.rank;
  const int high = failed.pair.high.rank;
  return fmt::format("{} has {:?} on rank {} and {:?} on rank {}, but {}", maps[low].setting.view(),
                     maps[low].entry(high), low, maps[high].entry(low), high, failed.fault);
}

}  // namespace tutti::detail
