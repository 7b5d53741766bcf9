#include "lib/topology/streams.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"
#include "tutti/detail/protocol/stage.hpp"

namespace tutti::detail {

StreamLayout::StreamLayout(Nodes nodes, const Routes& routes, Needs needs) {
  const int size = static_cast<int>(nodes.size());
  const std::uint32_t scatter_tiles = ring_tiles(size, routes.summary().most_relayed);
  outbound_bytes_.fill(kHeadBytes), inbound_bytes_.fill(kHeadBytes);
  if (needs.stages && std::ranges::none_of(nodes, &Node::remote))
    stage_ = kHeadBytes, inbound_bytes_.fill(stage_ + round_up<std::uint32_t>(sizeof(Stage), kTileBytes));
  for (int source = 0; source < size; ++source) {
    add({kMulticast, source, peers_of(source, size), 0, needs.multicast_tiles, needs.packs}, nodes, routes);
    for (int step = 1; step < size; ++step)
      add({kScatter, source, only((source + step) % size), 0, scatter_tiles, needs.packs}, nodes, routes);
  }
  const std::vector<int>& order = routes.summary().order;
  for (int place = 0; place < size && size > 1 && needs.neighbours; ++place) {
    add({kNeighbour, order[place], only(order[(place + 1) % size]), 0, kNeighbourTiles}, nodes, routes);
    add({kNeighbour, order[place], only(order[(place + size - 1) % size]), 1, kNeighbourTiles}, nodes, routes);
  }
  for (int pair = 0; pair < size * size; ++pair)
    for (int channel = 0; channel < kChannels; ++channel)
      add({kMessage, pair / size, only(pair % size), channel, kChannelTiles, true}, nodes, routes);
}

void StreamLayout::add(StreamRings stream, Nodes nodes, const Routes& routes) {
  const auto take = [&](std::uint32_t& used) { return std::exchange(used, used + stream.bytes()); };
  if (stream.readers & nodes[stream.source].remote) stream.outbound = take(outbound_bytes_[stream.source]);
  RankSet holders = stream.readers;
  // A message must not depend on a third rank's communicator, which may have closed.
  for (const int reader : Ranks{stream.kind == kMessage ? 0 : stream.readers & routes.reached(stream.source)})
    for (int route = 0; route < kRoutes; ++route)
      for (const int relay : routes.relays(stream.source, route, reader)) holders |= only(relay);
  for (const int holder : Ranks{holders}) stream.inbound[holder] = take(inbound_bytes_[holder]);
  streams_.push_back(stream);
}

std::uint32_t StreamLayout::inbound_bytes() const { return std::ranges::max(inbound_bytes_); }

}  // namespace tutti::detail
