#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "lib/base/bytes.hpp"
#include "lib/network/doorbells.hpp"
#include "lib/transport/control_region.hpp"
#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

/// What one proxy hands the next.
struct Packet {
  /// The last three are a tunnel's: a fragment of a put or of a message, and the ack of those.
  enum class Kind : std::uint32_t { link_state, put, message, ack };

  /// What precedes the body on the wire.
  struct Head {
    Kind kind;
    std::uint32_t from, to;
    std::uint32_t hops_left = kMaxRanks;  // nodes may disagree about the routes for a while
    std::uint64_t number = 0;             // of a fragment; in an ack, of the next that is expected
    MemoryId memory = 0;
    std::uint64_t signal = 0;
    std::uint32_t cell = 0, target = 0;
    std::uint32_t is_last = 0;  // of its put or message
    std::uint32_t bytes = 0;
    std::uint64_t unused = 0;
  };
  static_assert(sizeof(Head) == 64);

  static constexpr std::uint32_t kMostBytes = 32 << 10;
  static constexpr std::uint32_t kLongestBody = kMostBytes - sizeof(Head);

  std::size_t bytes() const { return sizeof head + body.size(); }

  Head head;
  Bytes body{};
};

/// Packets both ways on one connection, in a ring each. The reader always empties its ring at once, so one is full for
/// long only if the reader is frozen.
class Mailbox {
 public:
  Mailbox(const RegisteredMemory& control, int node, int peer, int path, int nodes);

  bool has_room_for(std::size_t bytes) const { return written_ + bytes - acquire(cells_.read) <= kRingBytes; }
  /// Whether the peer has yet to read some packet.
  bool is_unread() const { return acquire(cells_.read) != written_; }
  std::uint64_t bytes_read_by_peer() const { return acquire(cells_.read); }
  bool has_packets() const { return acquire(cells_.written) != read_; }
  void add_doorbells(Doorbells& doorbells) const { doorbells.add(cells_.written); }

  void send(Connection& connection, Packet::Head head, std::span<const std::byte> body);
  /// Hands over what has arrived. Throws Error if that is malformed.
  void receive(Connection& connection, const std::function<void(Packet)>& take);

  /// Writes bytes that mean nothing, in full-size packets of the wire. Only before the first `send`.
  void probe(Connection& connection) const {
    connection.post({&control_, outgoing_.first(Packet::kMostBytes), target_});
  }
  /// For a new connection. The old one must be shut.
  void reset();

 private:
  /// A packet never wraps. One that starts near the ring's end hangs over it.
  static constexpr std::uint32_t kRingBytes = kMailboxBytes - Packet::kMostBytes;

  const RegisteredMemory& control_;
  int peer_, nodes_;
  std::span<std::byte> outgoing_, incoming_;
  MailboxCells& cells_;
  std::uint32_t target_, cell_;  // in the peer's region
  std::uint64_t written_ = 0, read_ = 0;
};

}  // namespace tutti::detail
