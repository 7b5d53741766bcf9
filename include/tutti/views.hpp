// The plain values that kernels take in order to use the device API. They need no GPU compiler.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/qualifiers.hpp"
#include "tutti/detail/protocol/abi.hpp"
#include "tutti/detail/protocol/device_comm.hpp"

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

struct ContextsView {
  detail::AbiStamp abi;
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
