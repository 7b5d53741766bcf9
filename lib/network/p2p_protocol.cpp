#include "lib/network/p2p_protocol.hpp"

#include <utility>

#include "lib/base/error.hpp"
#include "lib/base/ranks.hpp"

namespace tutti::detail {

P2pProtocol::P2pProtocol(const GroupRegion& region, const RegisteredMemory& memory, Attachment& attachment,
                         RankSet peers)
    : region_(region),
      memory_(memory),
      health_(attachment.health()),
      rank_(attachment.rank()),
      size_(attachment.size()) {
  for (const int peer : Ranks{peers}) {
    const int paths = attachment.count_paths(peer);
    for (int channel = 0; channel < kChannels; ++channel)
      routes_.push_back(
          {peer, channel, channel < paths ? &attachment.make_flow(peer, channel) : routes_.end()[-paths].flow});
  }
}

/// Every message begins in the first channel.
void P2pProtocol::add_doorbells(Doorbells& doorbells) const {
  for (const Route& route : routes_) {
    if (route.channel != 0) continue;
    doorbells.add(region_.outbound_head().slices[0].from[route.peer]);
    doorbells.add(region_.outbound_head().credits[0].from[route.peer]);
  }
}

bool P2pProtocol::poll() {
  if (!health_.uses_messages.load(std::memory_order_relaxed)) return false;
  bool busy = false;
  for (Route& route : routes_) busy |= pass_on(route);
  return busy;
}

bool P2pProtocol::pass_on(Route& route) {
  const std::uint64_t slices = acquire(region_.outbound_head().slices[route.channel].from[route.peer]);
  const std::uint64_t credits = acquire(region_.outbound_head().credits[route.channel].from[route.peer]);
  if (slices == route.slices && credits == route.credits) return false;
  if (slices - route.slices > 2) fail("a kernel staged more slices for rank {} than it has slots", route.peer);
  if (std::exchange(route.credits, credits) != credits)
    route.flow->push({&memory_, {}, 0, cell_in(offsetof(InboundHead, credits), route.channel, rank_), credits});
  while (route.slices != slices) {
    const std::uint64_t number = ++route.slices;
    const std::span slot = region_.outbound().subspan(slice_offset(route.channel, number, route.peer, size_));
    const std::uint64_t bytes = word_at(slot, sizeof(Header));
    if (bytes > kSliceBytes) fail("a kernel staged a slice for rank {} that overflows its slot", route.peer);
    route.flow->push({&memory_, slot.first(kLineBytes + bytes), slice_offset(route.channel, number, rank_, size_),
                      cell_in(offsetof(InboundHead, slices), route.channel, rank_), number});
  }
  return true;
}

RankSet P2pProtocol::undelivered() const {
  RankSet peers = 0;
  for (const Route& route : routes_) peers |= route.flow->has_delivered() ? 0 : only(route.peer);
  return peers;
}

}  // namespace tutti::detail
