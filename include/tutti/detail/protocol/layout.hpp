// The layout of a rank's region, which kernels, the proxy and peers share. Changing it changes the wire version.
//
// A region has two parts. Peers get keys to the inbound part alone.
//
//                               outbound                           inbound
//   head                        abort word, commands, reports      collectives' signals, peers' notes
//   [context][parity][rank]     send slots                         receive slots
//   [peer][path]                letters to its proxy               letters from it
//   [channel][parity][peer]     slices of messages to it           slices from it
//   [peer][path]                commands for users' kernels         its gets
//   [line]                      users' signals: the totals sent    users' signals, counters and barriers
//                                                                  windows
//
// If all ranks are on GPUs of one machine, the inbound part has a device buffer in device memory, with the same
// offsets. Payloads and device windows lie there. Signals and headers never do, so that the proxy can read them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/qualifiers.hpp"
#include "tutti/detail/protocol/command.hpp"

namespace tutti::detail {

inline constexpr int kMaxRanks = 16;
inline constexpr int kContexts = 8;
/// Between two ranks.
inline constexpr int kMaxPaths = 4;
/// Send and recv stripe a message over the first of these. The last carries the set-up of a split.
inline constexpr int kUsersChannels = 4;
inline constexpr int kChannels = kUsersChannels + 1;

/// A GPU's cache line. Shares are cut at multiples of it.
inline constexpr std::uint32_t kLineBytes = 128;
/// A slot is a line for the header and the payload sizes, then the payload.
inline constexpr std::uint32_t kPayloadBytes = 128 << 10;
inline constexpr std::uint32_t kSlotBytes = kLineBytes + kPayloadBytes;
/// The same for a channel, whose line has the slice's length after the header.
inline constexpr std::uint32_t kSliceBytes = 64 << 10;
inline constexpr std::uint32_t kSliceSlotBytes = kLineBytes + kSliceBytes;
inline constexpr std::uint32_t kHeadBytes = 96 << 10;
inline constexpr std::uint32_t kCauseBytes = 960;
inline constexpr std::uint32_t kMailboxBytes = 128 << 10;
/// For users' kernels: the commands that a connection's queue holds, and the lines of all contexts' stripes.
inline constexpr std::uint32_t kQueueCommands = 256;
inline constexpr std::uint32_t kStripeLines = 4096;

/// All blocks share the abort word, and many readers make a host line slow.
inline constexpr std::uint64_t kPollsBetweenChecks = 256;

/// A set of ranks, one bit each.
using RankSet = std::uint32_t;

TUTTI_HOST_DEVICE RankSet only(int rank) { return RankSet{1} << rank; }
TUTTI_HOST_DEVICE bool contains(RankSet set, int rank) { return set >> rank & 1; }

/// A channel has a queue of messages to each peer, and one from each.
inline constexpr int kQueues = 2 * kMaxRanks;

TUTTI_HOST_DEVICE int queue_of(int peer, bool incoming) { return 2 * peer + incoming; }
TUTTI_HOST_DEVICE int peer_of(int queue) { return queue / 2; }
TUTTI_HOST_DEVICE bool is_incoming(int queue) { return queue % 2 != 0; }

/// One context's signal cells, by sender. Each has one writer, and one load reads them all.
struct alignas(kLineBytes) SignalStripe {
  std::uint64_t from[kMaxRanks];
};

/// Who gets what in an exchange. It travels with the data, for relays to read.
struct PayloadSizes {
  std::uint16_t lines[kMaxRanks];  // of each peer's payload
  std::uint32_t shared;            // whether all get the sender's own send slot, rather than one each
};

/// A kernel's request to the proxy: put a header line and a payload to every peer that is not mapped, then signal
/// `sequence` on this context.
struct alignas(64) SlotCommand {
  std::uint64_t sequence;  // stored last: it also says that the rest is ready
  std::uint64_t call_bytes;
  PayloadSizes sizes;
};

/// What ranks must agree on about a call. It travels at the head of every slot.
struct Header {
  std::uint64_t count;
  std::uint64_t shape;
};

/// Above these bits of its count, a header on the wire has a tally of the calls that its rank has refused. A rank that
/// has refused a call alone is out of step, however alike its next one looks.
///
/// A refusal adds 1 to the tally of calls that run after it, since a graph may be older than it. It also adds
/// `kRefusedBefore` to that of calls made after it, since all of a capture's refusals come before its first replay.
inline constexpr int kCountBits = 40;
inline constexpr std::uint32_t kRefusedBefore = 1 << 12;

/// The limit on a call's count, in bytes, and on its rows.
inline constexpr std::uint64_t kMaxCallBytes = (std::uint64_t{1} << kCountBits) - 1;

TUTTI_HOST_DEVICE Header with_refusals(Header header, std::uint32_t refusals) {
  return {header.count + (std::uint64_t{refusals} << kCountBits), header.shape};
}

enum class Fault : std::uint64_t { none, disagreement, overlap, stray_signal };

/// What a kernel tells the proxy: its call, and the exchange in which it waits long or fails.
struct alignas(64) Report {
  std::uint64_t sequence;
  std::uint64_t call;
  Header header;
  std::uint64_t fault;
};

/// A rank's last word to a peer: where it closed, or why it failed. Each path has its own copy of the cause, so that
/// none is written again while it is read.
struct alignas(kLineBytes) Note {
  std::uint64_t sequences[kContexts];
  char causes[kMaxPaths][kCauseBytes];
};

/// What the far end of a path has done: how many letters it has written here, and how many it has read of ours.
struct MailCells {
  std::uint64_t written, read;
};

struct OutboundHead {
  alignas(kLineBytes) std::uint64_t abort;
  std::uint64_t now_ms, timeout_ms;  // the proxy's clock, for users' waits
  std::uint64_t awaited;             // what such a wait keeps writing
  Complaint complaint;
  /// Two entries are enough: a kernel reaches k + 2 only when every peer has answered k, so the proxy has taken k.
  alignas(kLineBytes) SlotCommand queues[kContexts][2];
  Report reports[kContexts];
  Note note;

  /// For the proxy to pass on, by peer: the last slice that has been staged for it, and the last of its own read.
  SignalStripe slices[kChannels], credits[kChannels];
  Report queue_reports[kChannels][kQueues];

  alignas(kLineBytes) std::uint64_t commands_done[kMaxRanks][kMaxPaths];
  /// What the ranks gather when they make a resource.
  alignas(kLineBytes) std::byte gathered[kMaxRanks * kLineBytes];
};

struct InboundHead {
  SignalStripe stripes[kContexts];
  SignalStripe slices[kChannels], credits[kChannels];
  SignalStripe farewells;
  SignalStripe heartbeats;
  /// By path: the last of users' puts that has landed, gets asked and answered, and flushes.
  SignalStripe marks[kMaxPaths], gets[kMaxPaths], answers[kMaxPaths], flushes[kMaxPaths];
  MailCells mail[kMaxRanks][kMaxPaths];
  Note notes[kMaxRanks];
};

static_assert(sizeof(SignalStripe) == kLineBytes && sizeof(SlotCommand) == 64 && sizeof(Header) == 16);
static_assert(sizeof(OutboundHead) <= kHeadBytes && sizeof(InboundHead) <= kHeadBytes);

/// Where a slot starts in its part. Boundaries depend on the communicator's size, never on the call.
TUTTI_HOST_DEVICE std::uint32_t slot_offset(int context, std::uint64_t sequence, int rank, int size) {
  return kHeadBytes +
         static_cast<std::uint32_t>((context * 2 + static_cast<int>(sequence & 1)) * size + rank) * kSlotBytes;
}

TUTTI_HOST_DEVICE std::uint32_t mailbox_offset(int peer, int path, int size) {
  return slot_offset(kContexts, 0, 0, size) + static_cast<std::uint32_t>(peer * kMaxPaths + path) * kMailboxBytes;
}

TUTTI_HOST_DEVICE std::uint32_t slice_offset(int channel, std::uint64_t number, int peer, int size) {
  return mailbox_offset(size, 0, size) +
         static_cast<std::uint32_t>((channel * 2 + static_cast<int>(number & 1)) * size + peer) * kSliceSlotBytes;
}

TUTTI_HOST_DEVICE std::uint32_t command_offset(int peer, int path, std::uint64_t number, int size) {
  const std::uint64_t index =
      static_cast<std::uint32_t>(peer * kMaxPaths + path) * kQueueCommands + number % kQueueCommands;
  return slice_offset(kChannels, 0, 0, size) + static_cast<std::uint32_t>(index * sizeof(Command));
}

TUTTI_HOST_DEVICE std::uint32_t line_offset(std::uint32_t line, int size) {
  return command_offset(size, 0, 0, size) + line * kLineBytes;
}

/// The size of the outbound part, and where the inbound one's windows start.
TUTTI_HOST_DEVICE std::uint32_t part_bytes(int size) { return line_offset(kStripeLines, size); }

}  // namespace tutti::detail
