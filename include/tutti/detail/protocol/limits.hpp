// Sizes that kernels, the proxy and peers must agree on. Changing one changes the wire version and the device ABI.
#pragma once

#include <cstdint>

#include "tutti/detail/platform/qualifiers.hpp"

namespace tutti::detail {

inline constexpr int kMaxRanks = 16;
/// Between two ranks.
inline constexpr int kMaxPaths = 4;
/// Of one kernel. They must all run at once.
inline constexpr int kMostBlocks = 16;

/// A GPU's cache line.
inline constexpr std::uint32_t kLineBytes = 128;
inline constexpr std::uint32_t kTileBytes = 512;
inline constexpr std::uint32_t kTileDataBytes = kTileBytes - 16;
/// The proxy posts a stream in pieces of so many tiles, which take turns on so many routes.
inline constexpr std::uint32_t kPieceTiles = 32;
inline constexpr int kRoutes = 8;
/// The longest row of a call with an epilogue.
inline constexpr std::uint32_t kLongestRowBytes = 128 << 10;

/// Send and recv spread a message over these, in slices. Each has a ring to each peer, and one from each.
inline constexpr int kChannels = 4;
inline constexpr std::uint32_t kChannelTiles = 512;
/// A pair has the longest rings.
inline constexpr std::uint32_t kMostScatterTiles = 4096, kMostMulticastTiles = 4 * kMostScatterTiles;
/// For users' kernels: the commands that a path's queue holds, and the lines of all contexts' stripes.
inline constexpr std::uint32_t kQueueCommands = 256;
inline constexpr std::uint32_t kStripeLines = 4096;

/// All blocks share the abort word, and many readers make a host line slow.
inline constexpr std::uint64_t kPollsBetweenChecks = 256;

/// A set of ranks, one bit each.
using RankSet = std::uint32_t;

TUTTI_HOST_DEVICE RankSet only(int rank) { return RankSet{1} << rank; }
TUTTI_HOST_DEVICE bool contains(RankSet set, int rank) { return set >> rank & 1; }
TUTTI_HOST_DEVICE RankSet ranks_below(int rank) { return only(rank) - 1; }
TUTTI_HOST_DEVICE RankSet peers_of(int rank, int size) { return ranks_below(size) & ~only(rank); }

/// A channel has a queue of messages to each peer, and one from each.
inline constexpr int kQueues = 2 * kMaxRanks;

TUTTI_HOST_DEVICE int queue_of(int peer, bool incoming) { return 2 * peer + incoming; }
TUTTI_HOST_DEVICE int peer_of(int queue) { return queue / 2; }
TUTTI_HOST_DEVICE bool is_incoming(int queue) { return queue % 2 != 0; }

/// A cell for each rank. Each has one writer, and one load reads them all.
struct alignas(kLineBytes) SignalStripe {
  std::uint64_t from[kMaxRanks];
};
static_assert(sizeof(SignalStripe) == kLineBytes);

}  // namespace tutti::detail
