// The region of a network itself, through which proxies talk. Until they do, set-up probes paths with it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/transport/region.hpp"

namespace tutti::detail {

inline constexpr std::uint32_t kControlHeadBytes = 4 << 10;
/// Either part has so much for each node. A probe uses its sender's share, and mailboxes divide the whole anew.
inline constexpr std::uint32_t kControlShareBytes = kMaxPaths * (160 << 10);

/// What the far end of a connection has done: how many bytes it has written here, and how many it has read of ours.
struct MailboxCells {
  std::uint64_t written, read;
};

struct ControlHead {
  SignalStripe heartbeats;
  MailboxCells mailboxes[kMaxRanks][kMaxPaths];
};
static_assert(sizeof(ControlHead) <= kControlHeadBytes);

constexpr std::uint32_t heartbeat_cell(int sender) { return cell_in(offsetof(ControlHead, heartbeats), 0, sender); }
constexpr std::uint32_t control_share_offset(int node) { return kControlHeadBytes + node * kControlShareBytes; }

struct ControlRegion : Region {
  explicit ControlRegion(int nodes) : Region(control_share_offset(nodes), control_share_offset(nodes)) {}
};

}  // namespace tutti::detail
