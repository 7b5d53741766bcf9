#include "lib/topology/routes.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

/// A forwarded path takes two cables, but is chosen only where it beats a relay.
constexpr int kDirectCost = 2;
constexpr int kForwardedCost = 3;
constexpr int kFar = 1 << 20;

template <class T>
using ByRank = std::array<T, kMaxRanks>;

/// A rank never relays for one whose memory it maps, nor for one that it cannot answer.
Graph mutual_reach(Nodes nodes, const Graph& graph) {
  const int size = static_cast<int>(nodes.size());
  Graph reach{};
  for (int rank = 0; rank < size; ++rank) reach[rank] = nodes[rank].remote;
  for (Graph before{}; std::exchange(before, reach) != reach;) {
    for (int rank = 0; rank < size; ++rank) reach[rank] = reached_from(rank, graph, before[rank]);
    for (int rank = 0; rank < size; ++rank)
      for (const int peer : Ranks{reach[rank]})
        if (!contains(reach[peer], rank)) reach[rank] &= ~only(peer);
  }
  return reach;
}

/// Follows the cables from an end of a chain, or round a ring.
std::vector<int> cabling_order(const Graph& graph, int size) {
  std::vector<int> order;
  for (RankSet left = ranks_below(size); left; left &= ~only(order.back())) {
    const RankSet neighbours = order.empty() ? 0 : graph[order.back()] & left;
    int next = *Ranks{neighbours ? neighbours : left};
    for (const int rank : Ranks{neighbours ? 0 : left})
      if (std::popcount(graph[rank] & left) < std::popcount(graph[next] & left)) next = rank;
    order.push_back(next);
  }
  return order;
}

}  // namespace

/// Fills in the hops, greedily, a route at a time. Each choice goes first by whose turn it is, which makes the totals
/// even, and then by what is least loaded so far, which keeps each route's own puts apart.
class Routes::Balancer {
 public:
  Balancer(Routes& routes, Nodes nodes, std::span<const PortPair> paths)
      : routes_(routes), nodes_(nodes), paths_(paths) {
    for (ByRank<int>& row : cost_) row.fill(kFar);
    for (const PortPair& path : paths)
      cost_[path.low.rank][path.high.rank] = cost_[path.high.rank][path.low.rank] =
          path.forwarded ? kForwardedCost : kDirectCost;
    for (int source = 0; source < routes.size_; ++source) measure_distances(source);
    // Nearest first: a rank's own puts leave together, and must not be pushed onto one link by what it relays later.
    std::ranges::stable_sort(pairs_, {}, [&](auto pair) { return distance_[pair.first][pair.second]; });
  }

  void plan(int route) {
    for (const auto& [source, rank] : pairs_) routes_.hops_[source][route][rank].from = choose_relay(source, rank);
    for (const auto& [source, rank] : pairs_) {
      Hop& hop = routes_.hops_[source][route][rank];
      hop.path = choose_path(source, hop.from, rank, routes_.subtree_size(source, route, rank));
    }
  }

 private:
  struct Load {
    std::array<int, kMaxPorts> link_out, link_in, port_out;
  };

  void measure_distances(int source) {
    ByRank<int>& distance = distance_[source];
    distance.fill(kFar), distance[source] = 0;
    for (int pass = 1; pass < routes_.size_; ++pass)
      for (const int rank : Ranks{routes_.reached(source)})
        for (int from = 0; from < routes_.size_; ++from)
          distance[rank] = std::min(distance[rank], distance[from] + cost_[from][rank]);
    for (const int rank : Ranks{routes_.reached(source)}) pairs_.emplace_back(source, rank);
  }

  int choose_relay(int source, int rank) {
    std::vector<int> choices;
    for (int from = 0; from < routes_.size_; ++from)
      if (distance_[source][from] + cost_[from][rank] == distance_[source][rank]) choices.push_back(from);
    const int from = std::ranges::min(choices, {}, [&](int each) {
      return std::tuple{relay_turns_[{source, each, rank}], puts_[each], puts_between_[each][rank]};
    });
    ++relay_turns_[{source, from, rank}], ++puts_[from], ++puts_between_[from][rank];
    return from;
  }

  int choose_path(int source, int from, int rank, int subtree_size) {
    std::vector<int> choices;
    for (int path = 0; std::cmp_less(path, paths_.size()); ++path)
      if (paths_[path].joins(from, rank)) choices.push_back(path);
    const auto loads = [&](int path) {
      const int out = paths_[path].at(from).port;
      const int in = paths_[path].at(rank).port;
      return std::tie(path_turns_[{source, rank, path, subtree_size}], load_[from].link_out[nodes_[from].link_of(out)],
                      load_[from].port_out[out], load_[rank].link_in[nodes_[rank].link_of(in)]);
    };
    const int path = std::ranges::min(choices, {}, loads);
    std::apply([](auto&... load) { (++load, ...); }, loads(path));
    return path;
  }

  Routes& routes_;
  Nodes nodes_;
  std::span<const PortPair> paths_;
  ByRank<ByRank<int>> cost_{}, distance_{}, puts_between_{};
  std::vector<std::pair<int, int>> pairs_;  // of a source and a rank that it reaches
  ByRank<int> puts_{};
  ByRank<Load> load_{};
  std::map<std::array<int, 3>, int> relay_turns_;
  std::map<std::array<int, 4>, int> path_turns_;
};

Routes::Routes(Nodes nodes, std::span<const PortPair> paths)
    : size_(static_cast<int>(nodes.size())), reached_(mutual_reach(nodes, graph_of(paths))), hops_(nodes.size()) {
  Balancer balancer{*this, nodes, paths};
  for (int route = 0; route < kRoutes; ++route) balancer.plan(route);
  summarize(paths);
}

void Routes::summarize(std::span<const PortPair> paths) {
  PortPairs direct;
  std::ranges::copy_if(paths, std::back_inserter(direct), [](const PortPair& path) { return !path.forwarded; });
  const Graph cables = graph_of(direct);
  summary_.order = cabling_order(cables, size_);
  summary_.is_ring = size_ >= 4;
  for (int place = 0; place < size_; ++place) {
    const auto at = [&](int offset) { return summary_.order[(place + size_ + offset) % size_]; };
    summary_.is_ring &= cables[at(0)] == (only(at(-1)) | only(at(1)));
  }

  std::size_t relayed = 0;
  std::array<int, kMaxRanks> passing{};
  for (int source = 0; source < size_; ++source) {
    for (const int rank : Ranks{reached(source)}) {
      RankSet on_some_route = 0;
      for (int route = 0; route < kRoutes; ++route)
        for (const int relay : relays(source, route, rank)) ++relayed, on_some_route |= only(relay);
      for (const int relay : Ranks{on_some_route}) ++passing[relay];
    }
  }
  summary_.most_relayed = std::ranges::max(passing);
  summary_.relayed_streams = static_cast<double>(relayed) / (size_ * kRoutes);
}

RankSet Routes::subtree(int source, int route, int rank) const {
  RankSet ranks = 0;
  for (const int member : Ranks{reached(source)})
    for (int step = member; step != source; step = hop(source, route, step).from)
      ranks |= step == rank ? only(member) : 0;
  return ranks;
}

std::vector<int> Routes::next_ranks(int source, int route, int rank) const {
  // From the next rank up, so that on a switch the first puts do not all meet at one receiver.
  std::vector<int> next;
  for (int step = 1; step < size_; ++step)
    if (const int peer = (rank + step) % size_; hop(source, route, peer).from == rank) next.push_back(peer);
  std::ranges::stable_sort(next, std::greater{}, [&](int peer) { return subtree_size(source, route, peer); });
  return next;
}

std::vector<int> Routes::relays(int source, int route, int peer) const {
  std::vector<int> relays;
  while ((peer = hop(source, route, peer).from) != source) relays.insert(relays.begin(), peer);
  return relays;
}

}  // namespace tutti::detail
