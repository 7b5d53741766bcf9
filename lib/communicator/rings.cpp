#include "lib/communicator/rings.hpp"

#include "lib/base/ranks.hpp"

namespace tutti::detail {

MessagePeers locate_rings(GroupView& view, const StreamLayout& layout, const InboundParts& parts,
                          const InboundParts& buffers) {
  MessagePeers peers{};
  for (int rank = 0; rank < view.size; ++rank) peers[rank].head = reinterpret_cast<InboundHead*>(parts[rank]);
  view.neighbours.tiles = kNeighbourTiles;

  for (const StreamRings& stream : layout.streams()) {
    const auto ring_for = [&](int reader) {
      return contains(view.proxied, reader) ? view.outbound + stream.outbound
                                            : buffers[reader] + stream.inbound[reader];
    };
    const auto note_ends = [&](std::byte*& to, const std::byte*& from) {
      if (stream.source == view.rank) to = ring_for(*Ranks{stream.readers});
      if (contains(stream.readers, view.rank)) from = ring_for(view.rank);
    };
    if (stream.kind == kScatter) {
      view.scatter.tiles = stream.tiles;
      note_ends(view.scatter.to[*Ranks{stream.readers}], view.scatter.from[stream.source]);
    } else if (stream.kind == kNeighbour) {
      note_ends(view.neighbours.to[stream.index], view.neighbours.from[stream.index]);
    } else if (stream.kind == kMessage) {
      if (stream.index == 0) note_ends(peers[*Ranks{stream.readers}].to, peers[stream.source].from);
    } else if (stream.source != view.rank) {
      view.multicast.from[stream.source] = ring_for(view.rank);
    } else {
      view.multicast.tiles = stream.tiles;
      // The proxy's copy comes first, since it has the longest way to go.
      if (view.proxied) view.multicast.to[view.copies++] = view.outbound + stream.outbound;
      for (const int peer : Ranks{view.mapped}) view.multicast.to[view.copies++] = ring_for(peer);
    }
  }
  return peers;
}

}  // namespace tutti::detail
