#include "lib/network/link_state.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

constexpr int kNoWay = 1 << 20;

int cost_of_hop(int a, int b, RankSet avoided) { return 1 + kMaxRanks * std::popcount(avoided & (only(a) | only(b))); }

}  // namespace

LinkStateTable::LinkStateTable(std::span<const PortPair> paths, int node, int nodes)
    : node_(node), states_(static_cast<std::size_t>(nodes)) {
  for (const PortPair& path : paths) ++links_[path.low.rank][path.high.rank], ++links_[path.high.rank][path.low.rank];
  update_routes();
  planned_hops_ = hops_;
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
      cut_[a] = links_up(a, b) ? cut_[a] & ~only(b) : cut_[a] | only(b);
      possible[a] |= only(b), up[a] |= links_up(a, b) ? only(b) : 0;
      links_up_[a] |= links_up(a, b) << b * kMaxPaths;
    }
  }
  has_had_cut_ |= cut_ != Graph{};
  reachable_ = reached_from(node_, up, ranks_below(size()));
  recoverable_ = reached_from(node_, possible, ranks_below(size()));
  const RankSet frozen_before = std::exchange(frozen_, 0);
  for (const int node : Ranks{reachable_}) frozen_ |= of(node).frozen;
  hops_ = distances(up, 0), costs_ = distances(up, frozen_);
  for (const int node : Ranks{reachable_ & ~only(node_)}) {
    const auto is_first_step = [&](int next) {
      return cost_of_hop(node_, next, frozen_) + costs_[next][node] == costs_[node_][node];
    };
    for (const int next : Ranks{up[node_]}) {
      if (!is_first_step(next)) continue;
      next_hop_[node] = next;
      break;
    }
  }
  return links_up_ != before || frozen_ != frozen_before;
}

RankSet LinkStateTable::on_planned_way(int a, int b) const {
  return has_had_cut_ ? peers_of(a, size()) & ~only(b) : between(planned_hops_, a, b);
}

/// Floyd and Warshall's.
LinkStateTable::Matrix LinkStateTable::distances(const Graph& graph, RankSet avoided) const {
  Matrix all{};
  for (int a = 0; a < size(); ++a) {
    all[a].fill(kNoWay), all[a][a] = 0;
    for (const int b : Ranks{graph[a]}) all[a][b] = cost_of_hop(a, b, avoided);
  }
  for (int via = 0; via < size(); ++via)
    for (int a = 0; a < size(); ++a)
      for (int b = 0; b < size(); ++b) all[a][b] = std::min(all[a][b], all[a][via] + all[via][b]);
  return all;
}

RankSet LinkStateTable::between(const Matrix& distances, int a, int b) const {
  RankSet nodes = 0;
  for (const int node : Ranks{peers_of(a, size()) & ~only(b)})
    if (distances[a][node] + distances[node][b] == distances[a][b] && distances[a][b] != kNoWay) nodes |= only(node);
  return nodes;
}

}  // namespace tutti::detail
