// A communicator's tile streams, and where their rings lie. All ranks work out the same. Pure logic.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/topology/routes.hpp"
#include "tutti/detail/protocol/layout.hpp"
#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {

/// Of a scatter, and of most multicasts. More peers share a rank's wires, so each needs fewer tiles in flight. So do
/// the streams that it relays, and it pins a ring for each: 12 on a ring of eight, but 24 in the middle of a chain.
constexpr std::uint32_t ring_tiles(int size, int most_relayed = 0) {
  if (size <= 2) return kMostScatterTiles;
  if (size <= 4) return 2048;
  // With fewer ranks the longest row would no longer fit a step.
  return size > 6 && most_relayed > 12 ? 512 : 1024;
}
inline constexpr std::uint32_t kNeighbourTiles = 2048;

struct StreamRings {
  std::uint32_t bytes() const { return has_annexes ? bytes_with_annexes(tiles) : tiles * kTileBytes; }

  StreamKind kind;
  int source;
  RankSet readers;
  int index;  // the channel of a message, or the direction of a neighbour
  std::uint32_t tiles;
  bool has_annexes = false;
  /// In the source's outbound part, unless it maps all readers; and in the inbound parts of readers and relays. 0 is
  /// none.
  std::uint32_t outbound = 0;
  std::array<std::uint32_t, kMaxRanks> inbound{};
};

class StreamLayout {
 public:
  struct Needs {
    std::uint32_t multicast_tiles;
    bool neighbours = false;  // the streams of the ring algorithm
    bool stages = false;      // which ranks get only if they all share memory
    bool packs = false;
  };

  StreamLayout(Nodes nodes, const Routes& routes, Needs needs);

  /// A source's come from its next rank up, so that on a switch the first puts do not all meet at one receiver.
  std::span<const StreamRings> streams() const { return streams_; }
  std::uint32_t outbound_bytes(int rank) const { return outbound_bytes_[rank]; }
  /// The same for all ranks, so that each can map the others'.
  std::uint32_t inbound_bytes() const;
  /// In every inbound part. 0 is none.
  std::uint32_t stage() const { return stage_; }

 private:
  void add(StreamRings stream, Nodes nodes, const Routes& routes);

  std::vector<StreamRings> streams_;
  std::array<std::uint32_t, kMaxRanks> outbound_bytes_{}, inbound_bytes_{};
  std::uint32_t stage_ = 0;
};

}  // namespace tutti::detail
