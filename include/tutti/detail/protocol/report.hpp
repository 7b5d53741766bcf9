// What kernels tell the watchdog.
#pragma once

#include <cstdint>

#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {

/// What ranks must agree on about a call. It travels in a tile of its own, ahead of the data.
struct Header {
  TUTTI_HOST_DEVICE bool differs_from(Header other) const { return count != other.count || shape != other.shape; }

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

enum class Fault : std::uint64_t {
  none,
  // Of collectives and messages.
  disagreement,
  overlap,
  // Of users' kernels: an argument that is out of range, or a wait that has timed out.
  context,
  peer,
  signal,
  counter,
  barrier,
  bits,
  reach,
  window,
  range,
  timeout
};

/// What a user's kernel is waiting for, in one word.
struct Wait {
  enum class Kind : std::uint8_t { nothing, signal, counter, barrier, queue };

  Kind kind;
  std::uint8_t peer;  // of a barrier or a queue
  std::uint16_t context, index;
  std::uint16_t tenths;  // of a second so far, for as long as they fit
};

/// Why users' kernels fail, and where they wait long.
struct alignas(64) UsersReport {
  std::uint64_t fault;      // stored last
  std::uint64_t values[3];  // that the fault is about
  std::uint64_t wait;       // a `Wait`, which any number of kernels may keep writing
};

/// The same for the last collective.
struct CallReport {
  SignalStripe late;         // not 0 for a peer that some warp has long waited for
  std::uint64_t resumed;     // changes when such a wait ends
  Header theirs[kMaxRanks];  // of the peers that disagree
  std::uint64_t fault;       // stored last
};

/// The same for a queue of messages.
struct QueueReport {
  std::uint64_t fault;    // stored last
  std::uint64_t awaited;  // the position that the peer must have sent or read up to, or 0
  Header header, theirs;
};

}  // namespace tutti::detail
