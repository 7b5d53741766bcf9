// A communicator as its kernels see it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/layout.hpp"
#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {

/// How far a rank has come. All streams of a kind, on all ranks, share one position, less what is `Skipped`.
struct Positions {
  std::uint64_t calls;
  std::uint64_t tiles[kCollectiveStreams];
};

/// The lap of each annex that this rank writes, a bit each. To read it off the annex would cost a trip over the bus.
struct AnnexLaps {
  /// For a ring of so many tiles.
  template <std::uint32_t Tiles>
  using Bits = std::uint64_t[Tiles / kTilesPerAnnex / 64 + 1];

  Bits<kMostMulticastTiles> multicast;
  Bits<kMostScatterTiles> scatter[kMaxRanks];
  Bits<kChannelTiles> messages[kChannels][kMaxRanks];
};

/// What kernels hand on to each other, kept on the device so that graph replay needs nothing special.
struct alignas(kLineBytes) GroupState {  // NOLINT(clang-analyzer-optin.performance.Padding): lines of their own
  std::uint64_t entered, left, arrived, verdict, skippers;  // see `Grid`
  alignas(16) std::uint64_t has_failed;
  std::uint64_t refusals;              // of collectives
  alignas(16) Positions positions[2];  // a kernel reads one, and writes the other for the next
  alignas(kLineBytes) Skipped skipped;
  /// The furthest position that some warp has read.
  alignas(kLineBytes) std::uint64_t fronts[kCollectiveStreams];
  alignas(kLineBytes) AnnexLaps annex_laps;
};

/// Lets a kernel on the host do the proxy's work itself, which spares two hand-overs between threads, and a core.
class InlineProgress {
 public:
  /// Moves what can move now. True if anything did.
  virtual bool progress() noexcept = 0;

 protected:
  ~InlineProgress() = default;
};

/// This rank's ends of the streams of one kind. It writes a mapped peer's inbound ring, and else its own outbound one.
template <int Count>
struct Rings {
  std::uint32_t tiles;
  std::byte* to[Count];
  const std::byte* from[Count];
};

struct GroupView {
  TUTTI_HOST_DEVICE OutboundHead& head() const { return *reinterpret_cast<OutboundHead*>(outbound); }

  std::byte* outbound;  // none for the kernels that set-up runs on one rank alone
  GroupState* state;
  std::uint64_t* doorbell;  // wakes an idle proxy
  InlineProgress* inline_progress;
  int rank, size;
  RankSet mapped, proxied;
  /// Of a multicast tile: one for each mapped peer, and one for all others. They go to the first so many rings.
  int copies;
  Rings<kMaxRanks> multicast, scatter;
  Rings<2> neighbours;           // onward and back. A stream comes `from` the side opposite to where it goes.
  int position;                  // this rank's in `ring`
  std::uint8_t ring[kMaxRanks];  // all ranks, in the order of the cabling
};

}  // namespace tutti::detail
