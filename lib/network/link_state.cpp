#include "lib/network/link_state.hpp"

#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {

LinkStateTable::LinkStateTable(std::span<const Peer> peers, int rank)
    : peers_(peers), rank_(rank), bulletins_(peers.size()) {
  survey();
}

bool LinkStateTable::take(int rank, const LinkState& bulletin) {
  if (rank == rank_ || bulletin.version <= of(rank).version) return false;
  bulletins_[rank] = bulletin;
  return true;
}

RankSet LinkStateTable::neighbours_of(int rank) const {
  RankSet neighbours = 0;
  for (int peer = 0; std::cmp_less(peer, peers_.size()); ++peer) {
    for (int path = 0; path < peers_[rank].rdma_paths[peer]; ++path) {
      const Stage stage = of(rank).ends[peer][path].stage;
      if (stage.phase == Stage::Phase::proved && stage == of(peer).ends[rank][path].stage) neighbours |= only(peer);
    }
  }
  return neighbours;
}

bool LinkStateTable::survey() {
  const auto before = neighbours_;
  for (int rank = 0; std::cmp_less(rank, peers_.size()); ++rank) neighbours_[rank] = neighbours_of(rank);
  reachable_ = only(rank_);
  for (RankSet front = reachable_; front;) {
    for (const int rank : Ranks{std::exchange(front, 0)}) {
      const RankSet fresh = neighbours_[rank] & ~reachable_;
      for (const int peer : Ranks{fresh}) next_hop_[peer] = rank == rank_ ? peer : next_hop_[rank];
      reachable_ |= fresh, front |= fresh;
    }
  }
  return neighbours_ != before;
}

}  // namespace tutti::detail
