// The plain values that kernels take in order to use the device API. They need no GPU compiler.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/qualifiers.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti {

// A rank within a team. The types differ so that one is never taken for another.

struct WorldRank {
  int value;
};
struct LocalRank {
  int value;
};
struct RailRank {
  int value;
};

template <class Rank>
struct Team {
  TUTTI_HOST_DEVICE bool has(Rank member) const { return member.value >= 0 && member.value < size; }
  /// For a rank that the team has.
  TUTTI_HOST_DEVICE WorldRank to_world(Rank member) const { return {world_ranks[member.value]}; }

  Rank rank;  // this one's
  int size;
  std::uint8_t world_ranks[detail::kMaxRanks];
};

/// A byte of a window: the same one on whichever rank a call names.
struct Place {
  std::byte* window;
  std::size_t window_bytes, offset;
};

struct WindowView {
  TUTTI_HOST_DEVICE Place at(std::size_t offset) const { return {data, size, offset}; }

  std::byte* data;  // this rank's copy, as kernels address it
  std::size_t size;
};

namespace detail {

/// What users' kernels keep among themselves, in the device's memory.
struct DeviceState {
  struct Queue {
    std::uint64_t taken;  // the last command's number
    std::uint64_t done;   // what a kernel last heard of the proxy. While it differs, the queue is dirty.
  };
  /// A signal or a counter uses the first two words. A barrier counts each peer's arrivals.
  enum Word { kBase, kShadow };

  std::uint64_t lines[kStripeLines][kMaxRanks];
  Queue queues[kMaxRanks][kMaxPaths];
  std::uint64_t complained;
};

/// What all contexts of a communicator share.
struct DeviceComm {
  TUTTI_HOST_DEVICE std::byte* part(bool buffer, int rank) const { return buffer ? buffers[rank] : inbound[rank]; }

  std::byte* outbound;
  std::byte* inbound[kMaxRanks];  // this rank's, and those of mapped peers
  std::byte* buffers[kMaxRanks];  // of those parts, or the parts again
  DeviceState* state;
  std::uint32_t inbound_bytes;
  RankSet proxied;
  /// The mapped peers that have a copy queue, and the smallest put that takes it.
  RankSet copied;
  std::uint32_t copy_threshold;
  std::uint8_t connections[kMaxRanks];
};

}  // namespace detail

struct ContextsView {
  int contexts, signals, counters, barriers;  // the last three of each context
  Team<WorldRank> world;
  /// The ranks whose memory is mapped here.
  Team<LocalRank> local;
  /// The ranks that have this one's place in their own local teams.
  Team<RailRank> rail;

  // For the library.
  detail::DeviceComm comm;
  detail::RankSet reachable;
  std::uint32_t first_line;
};

}  // namespace tutti
