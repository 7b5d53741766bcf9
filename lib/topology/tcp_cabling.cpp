#include "lib/topology/tcp_cabling.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "lib/base/ranks.hpp"
#include "lib/topology/routes.hpp"

namespace tutti::detail {
namespace {

/// Machines' private bridges often have one and the same address.
bool may_meet(const Port& a, const Port& b) {
  return a.up && b.up && a.gids[0].bytes != b.gids[0].bytes && a.gids[0].is_ipv4() == b.gids[0].is_ipv4() &&
         a.gids[0].shares_subnet(b.gids[0]);
}

bool joins_all(Nodes nodes, std::span<const PortPair> paths) {
  const Routes routes{nodes, paths};
  for (int rank = 0; std::cmp_less(rank, nodes.size()); ++rank)
    if (nodes[rank].remote & ~routes.reached(rank)) return false;
  return true;
}

}  // namespace

std::vector<Node> with_shared_subnets(Nodes nodes, std::span<const std::vector<Port>> offered) {
  std::vector<Node> made;
  for (const std::vector<Port>& own : offered) {
    Node& node = made.emplace_back(Node{{}, nodes[made.size()].remote});
    for (const Port& port : own) {
      bool is_shared = false;
      for (const int peer : Ranks{node.remote})
        is_shared |= std::ranges::any_of(offered[peer], [&](const Port& other) { return may_meet(port, other); });
      if (is_shared && node.ports.size() < kMaxPorts && std::ranges::count(node.ports, port.name, &Port::name) == 0)
        node.ports.push_back(port);
    }
  }
  return made;
}

PortPairs pairs_on_subnets(Nodes nodes) {
  PortPairs pairs = likely_pairs(nodes);
  std::erase_if(pairs,
                [&](const PortPair& pair) { return !may_meet(pair.low.port_in(nodes), pair.high.port_in(nodes)); });
  return pairs;
}

PortPairs choose_fastest(Nodes nodes, std::span<const ProbeResult> results) {
  // By its ports, so that all paths over one switch rate alike, whatever disturbed a measurement.
  const auto rate_of = [&](const PortPair& path) {
    double low = 0;
    double high = 0;
    for (const ProbeResult& probed : results) {
      if (probed.pair.at(path.low.rank).same_port(path.low)) low = std::max(low, probed.bytes_per_second);
      if (probed.pair.at(path.high.rank).same_port(path.high)) high = std::max(high, probed.bytes_per_second);
    }
    return std::min(low, high);
  };
  const PortPairs found = choose_direct(nodes, working(results));
  const auto of_at_least = [&](double rate) {
    PortPairs fast;
    std::ranges::copy_if(found, std::back_inserter(fast), [&](const PortPair& path) { return rate_of(path) >= rate; });
    return fast;
  };
  if (!joins_all(nodes, found)) return {};
  double bottleneck = 0;
  for (const PortPair& path : found)
    if (const double rate = rate_of(path); rate > bottleneck && joins_all(nodes, of_at_least(rate))) bottleneck = rate;

  PortPairs chosen = of_at_least(bottleneck / 2);
  std::erase_if(chosen, [&](const PortPair& path) {
    return std::ranges::any_of(found, [&](const PortPair& other) {
      return other.joins(path.low.rank, path.high.rank) && rate_of(other) > 2 * rate_of(path);
    });
  });
  return chosen;
}

}  // namespace tutti::detail
