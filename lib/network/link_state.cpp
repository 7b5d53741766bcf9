#include "lib/network/link_state.hpp"

#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

constexpr int kNoWay = 2 * kMaxRanks;

}  // namespace

LinkStateTable::LinkStateTable(std::span<const PortPair> paths, int node, int nodes)
    : node_(node), states_(static_cast<std::size_t>(nodes)) {
  for (const PortPair& path : paths) ++links_[path.low.rank][path.high.rank], ++links_[path.high.rank][path.low.rank];
  update_routes();
}

void LinkStateTable::take(int node, const LinkState& state) {
  if (node != node_ && state.version > of(node).version) states_[node] = state, is_stale_ = true;
}

bool LinkStateTable::may_join(int a, int b) const {
  const auto has_gone = [&](int node) { return node != node_ && (of(node).has_left || contains(own().dead, node)); };
  return are_neighbours(a, b) && !has_gone(a) && !has_gone(b) && !contains(of(a).dead, b) && !contains(of(b).dead, a);
}

std::uint64_t LinkStateTable::links_up(int a, int b) const {
  std::uint64_t up = 0;
  for (int link = 0; link < links_[a][b]; ++link) {
    const LinkPhase phase = of(a).ends[b][link].phase;
    if (phase.step == LinkPhase::Step::verified && phase == of(b).ends[a][link].phase) up |= only(link);
  }
  return up;
}

bool LinkStateTable::update_routes() {
  if (!std::exchange(is_stale_, false)) return false;
  static_assert(kMaxRanks * kMaxPaths <= 64);
  const auto before = std::exchange(links_up_, {});
  Graph possible{};
  Graph up{};
  for (int a = 0; a < size(); ++a) {
    for (int b = 0; b < size(); ++b) {
      if (!may_join(a, b)) continue;
      possible[a] |= only(b), up[a] |= links_up(a, b) ? only(b) : 0;
      links_up_[a] |= links_up(a, b) << b * kMaxPaths;
    }
  }
  for (int source = 0; source < size(); ++source) measure_from(source, up);
  reachable_ = reached_from(node_, up, ranks_below(size()));
  recoverable_ = reached_from(node_, possible, ranks_below(size()));
  return links_up_ != before;
}

void LinkStateTable::measure_from(int source, const Graph& graph) {
  hops_[source].fill(kNoWay), hops_[source][source] = 0;
  for (RankSet seen = only(source), front = seen; front;) {
    for (const int node : Ranks{std::exchange(front, 0)}) {
      const RankSet fresh = graph[node] & ~seen;
      for (const int next : Ranks{fresh}) {
        hops_[source][next] = hops_[source][node] + 1;
        if (source == node_) next_hop_[next] = node == node_ ? next : next_hop_[node];
      }
      seen |= fresh, front |= fresh;
    }
  }
}

RankSet LinkStateTable::between(int a, int b) const {
  RankSet nodes = 0;
  for (const int node : Ranks{peers_of(a, size()) & ~only(b)})
    if (hops_[a][node] + hops_[node][b] == hops_[a][b] && hops_[a][b] != kNoWay) nodes |= only(node);
  return nodes;
}

}  // namespace tutti::detail
