#include "lib/topology/cabling.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <tuple>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

/// Calls `visit(low, high)` for each two ranks that need the network.
template <class Visit>
void for_each_pair(Nodes nodes, Visit visit) {
  for (int low = 0; std::cmp_less(low, nodes.size()); ++low)
    for (const int high : Ranks{nodes[low].remote & ~ranks_below(low)}) visit(low, high);
}

/// Calls `visit(ways)` for each two ports of two ranks that have a way to be joined.
template <class Visit>
void for_each_two_ports(Nodes nodes, int low, int high, Visit visit) {
  for (int i = 0; i < nodes[low].ports.size(); ++i)
    for (int j = 0; j < nodes[high].ports.size(); ++j)
      if (const PortPairs ways = ways_to_join(nodes, low, i, high, j); !ways.empty()) visit(ways);
}

bool connected(Nodes nodes, const Graph& graph, int a, int b) {
  return contains(reached_from(a, graph, nodes[a].remote), b);
}

/// The paths from `low` to `high` that a third rank would turn round from one of its ports to another.
PortPairs through_neighbours(Nodes nodes, std::span<const PortPair> direct, int low, int high) {
  PortPairs within_link;
  PortPairs across_links;
  for (const PortPair& first : direct) {
    for (const PortPair& second : direct) {
      if (!first.touches(low) || !second.touches(high)) continue;
      const End& in = first.across(low);
      const End& out = second.across(high);
      if (in.rank != out.rank || in.port == out.port) continue;
      const PortPair through{first.at(low), second.at(high), std::min(first.mtu, second.mtu), true, in.rank};
      const Gid& a = through.low.gid_in(nodes);
      const Gid& b = through.high.gid_in(nodes);
      if (!in.port_in(nodes).ethernet || a.is_ipv4() != b.is_ipv4() || !a.is_routable() || !b.is_routable()) continue;
      const Node& middle = nodes[in.rank];
      (middle.link_of(in.port) == middle.link_of(out.port) ? within_link : across_links).push_back(through);
    }
  }
  return within_link.empty() ? across_links : within_link;
}

double best_seconds(std::span<const ProbeResult> results, int a, int b) {
  double best = INFINITY;
  for (const ProbeResult& probed : results)
    if (probed.worked() && probed.pair.joins(a, b)) best = std::min(best, probed.seconds);
  return best;
}

void probe_in_turns(Nodes nodes, const Probe& probe, PortPairs pairs, ProbeResults& results) {
  while (!pairs.empty()) std::ranges::move(probe(take_what_fits(nodes, pairs)), std::back_inserter(results));
}

/// The kernel gives an address one second, which a switch that has just come up may need several times. Asking again
/// costs as much, so it is only for ports that have found nobody on their subnet, and for ranks that nothing joins.
void ask_again(Nodes nodes, const Probe& probe, ProbeResults& results) {
  constexpr int kMostTries = 4;
  const auto shares_subnet = [&](const PortPair& pair) {
    return looks_adjacent(nodes, pair) && !pair.low.gid_in(nodes).is_link_local();
  };
  for (int round = 1; round < kMostTries; ++round) {
    PortPairs found = working(results);
    const Graph graph = graph_of(found);
    std::erase_if(found, std::not_fn(shares_subnet));
    PortPairs again;
    std::erase_if(results, [&](const ProbeResult& probed) {
      const PortPair& pair = probed.pair;
      const bool is_lonely = shares_subnet(pair) && !is_used(pair.low, found) && !is_used(pair.high, found);
      if (!probed.unresolved || (!is_lonely && connected(nodes, graph, pair.low.rank, pair.high.rank))) return false;
      return again.push_back(pair), true;
    });
    // In front, as they were: the first fault between two ranks is the one that gets reported.
    ProbeResults repeated;
    probe_in_turns(nodes, probe, again, repeated);
    results.insert(results.begin(), repeated.begin(), repeated.end());
  }
}

}  // namespace

PortPairs take_what_fits(Nodes nodes, PortPairs& pairs) {
  std::vector<std::array<int, kMaxPorts>> used(nodes.size());
  const auto has_room = [&](const End& end) {
    return used[end.rank].at(end.port) < std::max(end.port_in(nodes).most_pairs, 1);
  };
  PortPairs taken;
  std::erase_if(pairs, [&](const PortPair& pair) {
    if (!has_room(pair.low) || !has_room(pair.high)) return false;
    for (const End& end : {pair.low, pair.high}) ++used[end.rank].at(end.port);
    return taken.push_back(pair), true;
  });
  return taken;
}

PortPairs working(std::span<const ProbeResult> results) {
  PortPairs pairs;
  for (const ProbeResult& probed : results)
    if (probed.worked()) pairs.push_back(probed.pair);
  return pairs;
}

PortPairs likely_pairs(Nodes nodes) {
  PortPairs likely;
  for_each_pair(nodes, [&](int low, int high) {
    for_each_two_ports(nodes, low, high, [&](const PortPairs& ways) {
      if (looks_adjacent(nodes, ways.front())) likely.push_back(ways.front());
    });
  });
  return likely;
}

ProbeResults explore(Nodes nodes, const Probe& probe) {
  ProbeResults results;
  probe_in_turns(nodes, probe, likely_pairs(nodes), results);
  const PortPairs found = working(results);
  const Graph graph = graph_of(found);

  // An answer from another subnet may have come through a neighbour's kernel, so it counts as direct only between ranks
  // that nothing else joins, as over a routed switch. A port that has found nobody also tries its other addresses.
  PortPairs rest;
  for_each_pair(nodes, [&](int low, int high) {
    const bool apart = !connected(nodes, graph, low, high);
    for_each_two_ports(nodes, low, high, [&](const PortPairs& ways) {
      const PortPair& first = ways.front();
      if (apart && !looks_adjacent(nodes, first)) rest.push_back(first);
      if (is_used(first.low, found) && is_used(first.high, found)) return;
      const auto other =
          std::find_if(ways.begin() + 1, ways.end(), [&](const PortPair& way) { return looks_adjacent(nodes, way); });
      if (other != ways.end()) rest.push_back(*other);
    });
  });
  probe_in_turns(nodes, probe, rest, results);
  ask_again(nodes, probe, results);
  return results;
}

PortPairs choose_direct(Nodes nodes, PortPairs found) {
  std::ranges::stable_sort(found, {}, [&](const PortPair& pair) {
    const auto& [low, high] = std::pair{pair.low, pair.high};
    return std::tuple{low.gid_in(nodes).is_link_local(), !looks_adjacent(nodes, pair),
                      nodes[low.rank].link_of(low.port) != nodes[high.rank].link_of(high.port), low.port != high.port};
  });
  PortPairs chosen;
  for (const PortPair& pair : found) {
    const auto clashes = [&](const PortPair& other) {
      return other.joins(pair.low.rank, pair.high.rank) &&
             (other.low.port == pair.low.port || other.high.port == pair.high.port);
    };
    if (std::ranges::none_of(chosen, clashes)) chosen.push_back(pair);
  }
  std::ranges::sort(chosen, {},
                    [](const PortPair& each) { return std::tuple{each.low.rank, each.high.rank, each.low.port}; });
  return chosen;
}

PortPairs forwarding_candidates(Nodes nodes, std::span<const PortPair> direct) {
  const Graph graph = graph_of(direct);
  PortPairs candidates;
  for_each_pair(nodes, [&](int low, int high) {
    if (contains(graph[low], high)) return;
    if (connected(nodes, graph, low, high)) {
      std::ranges::copy(through_neighbours(nodes, direct, low, high), std::back_inserter(candidates));
      return;
    }
    // The node between them may be in no rank of this communicator.
    for_each_two_ports(nodes, low, high, [&](const PortPairs& ways) {
      const PortPair& first = ways.front();
      if (first.low.port_in(nodes).ethernet && first.low.gid_in(nodes).is_routable())
        candidates.push_back({first.low, first.high, first.mtu, true});
    });
  });
  return candidates;
}

bool beats_relay(const ProbeResult& forwarded, std::span<const ProbeResult> results) {
  const PortPair& pair = forwarded.pair;
  return forwarded.worked() && std::isfinite(forwarded.seconds) &&
         forwarded.seconds <=
             best_seconds(results, pair.low.rank, pair.via) + best_seconds(results, pair.via, pair.high.rank);
}

PortPairs choose_forwarded(Nodes nodes, std::span<const ProbeResult> results, int wanted) {
  PortPairs chosen;
  for_each_pair(nodes, [&](int low, int high) {
    PortPairs good;
    PortPairs relayable;
    for (const ProbeResult& probed : results) {
      if (!probed.pair.forwarded || !probed.pair.joins(low, high)) continue;
      if (probed.pair.via >= 0) relayable.push_back(probed.pair);
      if (beats_relay(probed, results)) good.push_back(probed.pair);
    }
    // Fewer would put on one cable or PCIe link what relaying spreads over two.
    const auto has_way = [&](const PortPair& way) { return std::ranges::count(good, way.via, &PortPair::via) != 0; };
    if (good.size() < std::min<std::size_t>(relayable.size(), 2) || !std::ranges::all_of(relayable, has_way)) return;

    PortPairs taken;
    const auto overlap = [&](const PortPair& pair) {
      int shared = 0;
      for (const PortPair& other : taken) {
        shared += other.via == pair.via;
        for (const int rank : {low, high})
          shared += (other.at(rank).port == pair.at(rank).port) +
                    (nodes[rank].link_of(other.at(rank).port) == nodes[rank].link_of(pair.at(rank).port));
      }
      return std::pair{shared, pair.low.port};
    };
    while (!good.empty() && std::cmp_less(taken.size(), wanted)) {
      const auto best = std::ranges::min_element(good, {}, overlap);
      taken.push_back(*best);
      good.erase(best);
    }
    std::ranges::copy(taken, std::back_inserter(chosen));
  });
  return chosen;
}

}  // namespace tutti::detail
