// Where things lie in a communicator's memory, which kernels, the proxy and peers share.
//
// A region has two parts. Peers get keys to the inbound part alone. Every communicator has this one:
//
//                               outbound                           inbound
//   head                        abort word, commands, reports      signals
//   [context][parity][rank]     send slots                         receive slots
//   [channel][parity][peer]     slices of messages to it           slices from it
//
// The device API has a second, which is made at its first use:
//
//   head                        commands done                      the signals between proxies
//   [peer][path]                commands of users' kernels         its gets
//   [line]                      users' signals: the totals sent    users' signals, counters and barriers
//                                                                  windows
//
// If all ranks are on GPUs of one machine, each inbound part has a device buffer with the same offsets. Payloads and
// device windows lie there. Signals and headers never do, so that the proxy can read them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/command.hpp"
#include "tutti/detail/protocol/limits.hpp"
#include "tutti/detail/protocol/report.hpp"

namespace tutti::detail {

inline constexpr std::uint32_t kHeadBytes = 32 << 10;

struct OutboundHead {
  alignas(kLineBytes) std::uint64_t abort;
  std::uint64_t now_ms, timeout_ms;  // the proxy's clock, for users' waits
  std::uint64_t abi_fault;
  /// Two entries are enough: a kernel reaches k + 2 only when every peer has answered k, so the proxy has taken k.
  alignas(kLineBytes) SlotCommand queues[kContexts][2];
  Report reports[kContexts];
  Report users_report;

  /// For the proxy to pass on, by peer: the last slice that has been staged for it, and the last of its own read.
  SignalStripe slices[kChannels], credits[kChannels];
  Report queue_reports[kChannels][kQueues];

  /// What the ranks gather when they split, or make contexts or a window.
  alignas(kLineBytes) std::byte gathered[kMaxRanks * kLineBytes];
};

struct InboundHead {
  SignalStripe stripes[kContexts];
  SignalStripe slices[kChannels], credits[kChannels];
};

static_assert(sizeof(OutboundHead) <= kHeadBytes && sizeof(InboundHead) <= kHeadBytes);

/// Where a slot starts in its part. Boundaries depend on the communicator's size, never on the call.
TUTTI_HOST_DEVICE std::uint32_t slot_offset(int context, std::uint64_t sequence, int rank, int size) {
  return kHeadBytes +
         static_cast<std::uint32_t>((context * 2 + static_cast<int>(sequence & 1)) * size + rank) * kSlotBytes;
}

TUTTI_HOST_DEVICE std::uint32_t slice_offset(int channel, std::uint64_t number, int peer, int size) {
  return slot_offset(kContexts, 0, 0, size) +
         static_cast<std::uint32_t>((channel * 2 + static_cast<int>(number & 1)) * size + peer) * kSliceSlotBytes;
}

/// The size of either part.
TUTTI_HOST_DEVICE std::uint32_t part_bytes(int size) { return slice_offset(kChannels, 0, 0, size); }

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
