// Where things lie in a communicator's memory, which kernels, the proxy and peers share.
//
// A region has two parts. Peers get keys to the inbound part alone. Every communicator has this one, whose rings lie
// where the routes need them:
//
//                               outbound                           inbound
//   head                        abort word, positions, reports     credits
//   rings                       streams for the proxy to send      streams to this rank, and those that it relays
//
// The device API has a second, which is made at its first use:
//
//   head                        commands done                      the signals between proxies
//   [peer][path]                commands of users' kernels         its gets
//   [line]                      users' signals: the totals sent    users' signals, counters and barriers
//                                                                  windows
//
// If all ranks are on GPUs of one machine, each inbound part has a device buffer with the same offsets. Rings and
// device windows lie there. Signals and credits never do, so that the proxy can read them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/command.hpp"
#include "tutti/detail/protocol/limits.hpp"
#include "tutti/detail/protocol/report.hpp"

namespace tutti::detail {

/// Whom a stream goes to: all peers, one peer, the next rank round the cabling, or one peer for send and recv.
enum StreamKind : std::uint8_t { kMulticast, kScatter, kNeighbour, kMessage };
inline constexpr int kCollectiveStreams = kMessage;

inline constexpr std::uint32_t kHeadBytes = 16 << 10;

/// What a collective says of itself as it starts.
struct CallStart {
  std::uint64_t call;
  Header header;
  std::uint64_t ends[kCollectiveStreams];  // of its streams
  std::uint64_t unused[2] = {};
};
static_assert(sizeof(CallStart) == 64);

/// How far each rank's own streams are behind the position that all share, since it sends nothing in some calls.
struct Skipped {
  static constexpr int kKinds = kScatter + 1;  // the others are never behind

  std::uint64_t tiles[kKinds][kMaxRanks];
};

struct OutboundHead {
  /// Null for a kind that is never behind.
  std::uint64_t* skipped_by(int source, StreamKind kind) {
    return kind < Skipped::kKinds ? &skipped.tiles[kind][source] : nullptr;
  }

  alignas(kLineBytes) std::uint64_t abort;
  std::uint64_t now_ms, timeout_ms;  // the proxy's clock, for users' waits
  std::uint64_t abi_fault;
  std::uint64_t set_up_calls;  // which users do not count
  UsersReport users_report;

  CallReport report;
  alignas(kLineBytes) CallStart started;
  alignas(kLineBytes) Skipped skipped;  // by the end of that call
  /// Up to where the proxy may take the streams for whole without looking.
  alignas(kLineBytes) std::uint64_t fenced[kCollectiveStreams];

  /// By peer: the position up to which messages have been written to it, and its own read.
  SignalStripe sent[kChannels], read[kChannels];
  QueueReport queue_reports[kChannels][kQueues];

  /// What the ranks gather when they split, or make contexts or a window.
  alignas(kLineBytes) std::byte gathered[kMaxRanks * kLineBytes];
};

struct InboundHead {
  /// By peer: how far it has read this rank's messages.
  SignalStripe credits[kChannels];
  /// Set while this rank has closed, but still has its peers' device buffers mapped.
  std::uint64_t is_unmapping;
};

static_assert(sizeof(OutboundHead) <= kHeadBytes && sizeof(InboundHead) <= kHeadBytes);

// The device API's region.

inline constexpr std::uint32_t kRmaHeadBytes = 4 << 10;

struct RmaOutboundHead {
  std::uint64_t commands_done[kMaxRanks][kMaxPaths];
};

/// By path: the last signalled put that has landed, the gets that were asked and answered, and flushes.
struct RmaInboundHead {
  SignalStripe put_sequences[kMaxPaths], gets[kMaxPaths], answers[kMaxPaths], flushes[kMaxPaths];
};

static_assert(sizeof(RmaOutboundHead) <= kRmaHeadBytes && sizeof(RmaInboundHead) <= kRmaHeadBytes);

TUTTI_HOST_DEVICE std::uint32_t command_offset(int peer, int path, std::uint64_t number) {
  const auto queue = static_cast<std::uint32_t>(peer * kMaxPaths + path);
  return kRmaHeadBytes +
         static_cast<std::uint32_t>((queue * kQueueCommands + number % kQueueCommands) * sizeof(Command));
}

TUTTI_HOST_DEVICE std::uint32_t line_offset(std::uint32_t line, int size) {
  return command_offset(size, 0, 0) + line * kLineBytes;
}

/// Where the inbound part's windows start, and the size of the outbound part.
TUTTI_HOST_DEVICE std::uint32_t windows_offset(int size) { return line_offset(kStripeLines, size); }

}  // namespace tutti::detail
