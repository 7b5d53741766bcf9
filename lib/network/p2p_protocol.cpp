#include "lib/network/p2p_protocol.hpp"

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/base/ranks.hpp"

namespace tutti::detail {

P2pProtocol::P2pProtocol(const Region& region, std::span<Peer> peers, int rank)
    : region_(region), rank_(rank), size_(static_cast<int>(peers.size())) {
  for (const int peer : Ranks{peers_of(rank, size_)}) {
    const std::span connections = peers[peer].connections();
    for (int channel = 0; channel < kChannels && peers[peer].mapped.empty(); ++channel) {
      const int index = channel % static_cast<int>(connections.size());
      routes_.push_back({peer, channel, index, &connections[index]});
      must_read_ |= connections[index].connection && !connections[index].nic;
    }
  }
}

void P2pProtocol::add_doorbells(Doorbells& doorbells) const {
  for (const Route& route : routes_) {
    doorbells.add(region_.outbound_head().slices[route.channel].from[route.peer]);
    doorbells.add(region_.outbound_head().credits[route.channel].from[route.peer]);
  }
}

bool P2pProtocol::turn() {
  if (!awake()) return false;
  bool busy = false;
  for (Route& route : routes_) {
    busy |= take(route);
    Path& path = *route.path;
    if (!path.lane.idle()) path.send_lane(route.index, rank_);
    route.owes = path.lane.finished(path.carrier) < route.last_put;
  }
  return busy;
}

bool P2pProtocol::take(Route& route) {
  const std::uint64_t pieces = acquire(region_.outbound_head().slices[route.channel].from[route.peer]);
  const std::uint64_t credits = acquire(region_.outbound_head().credits[route.channel].from[route.peer]);
  if (pieces == route.pieces && credits == route.credits) return false;
  if (pieces - route.pieces > 2) fail("a kernel staged more pieces for rank {} than it has slots", route.peer);
  ReplayLog& lane = route.path->lane;
  if (std::exchange(route.credits, credits) != credits)
    lane.push({{}, 0, cell_in(offsetof(InboundHead, credits), route.channel, rank_), credits});
  while (route.pieces != pieces) {
    const std::uint64_t number = ++route.pieces;
    const std::span slot = region_.outbound().subspan(slice_offset(route.channel, number, route.peer, size_));
    const std::uint64_t bytes = word_at(slot, sizeof(Header));
    if (bytes > kSliceBytes) fail("a kernel staged a piece for rank {} that overflows its slot", route.peer);
    route.last_put = lane.push({slot.first(kLineBytes + bytes), slice_offset(route.channel, number, rank_, size_),
                                cell_in(offsetof(InboundHead, slices), route.channel, rank_), number});
  }
  return true;
}

bool P2pProtocol::backed_up() const {
  return awake() && std::ranges::any_of(routes_, [](const Route& route) {
           return route.path->lane.holds_puts() || (route.path->carrier && route.path->carrier->backed_up());
         });
}

RankSet P2pProtocol::owed() const {
  RankSet peers = 0;
  for (const Route& route : routes_) peers |= route.owes ? only(route.peer) : 0;
  return peers;
}

}  // namespace tutti::detail
