// The region of a network itself, through which proxies talk. Until they do, set-up probes paths with it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/transport/region.hpp"

namespace tutti::detail {

inline constexpr std::uint32_t kControlHeadBytes = 4 << 10;
/// Each connection has one in either part.
inline constexpr std::uint32_t kMailboxBytes = 160 << 10;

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
constexpr std::uint32_t mailbox_offset(int peer, int path) {
  return kControlHeadBytes + static_cast<std::uint32_t>(peer * kMaxPaths + path) * kMailboxBytes;
}

struct ControlRegion : Region {
  explicit ControlRegion(int nodes) : Region(mailbox_offset(nodes, 0), mailbox_offset(nodes, 0)) {}
};

}  // namespace tutti::detail
