#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>

#include "lib/network/doorbells.hpp"
#include "lib/network/link_state.hpp"
#include "lib/network/packet.hpp"
#include "lib/transport/control_region.hpp"

namespace tutti::detail {

/// Packets both ways on one connection, in a ring each. The reader takes every packet at once, and keeps its room at
/// most until a NIC has sent it on. So no proxy waits for a third, and a ring is full for longer than it takes to find
/// a link dead only if the reader is frozen.
class Mailbox {
 public:
  Mailbox(const RegisteredMemory& control, const LinkStateTable& states, int node, int peer, int link);

  /// For packets to the peer.
  std::size_t room() const { return ring_bytes_ - (written_ - acquire(cells_.read)); }
  /// Whether the peer has yet to read some packet.
  bool is_unread() const { return acquire(cells_.read) != written_; }
  std::uint64_t bytes_read_by_peer() const { return acquire(cells_.read); }
  bool has_packets() const { return acquire(cells_.written) != read_; }
  /// Whether it keeps room that `receive` has yet to give back.
  bool owes_room() const { return freed_ != read_; }
  void add_doorbells(Doorbells& doorbells) const { doorbells.add(cells_.written); }

  void send(Connection& connection, const Packet& packet);
  /// Sends the packet that `from` is handing over, from where it has landed. That stays until `is_sent()`.
  void forward(Connection& connection, Mailbox& from, std::function<bool()> is_sent);
  /// Hands over what has arrived, each packet for the length of the call. Throws Error if one is malformed.
  void receive(Connection& connection, const std::function<void(const Packet&)>& take);

  /// Writes bytes that mean nothing, in full-size packets of the wire. Only before the first `send`.
  void probe(Connection& connection) const {
    connection.post({&control_, outgoing_.first(Packet::kMostBytes), target_});
  }
  /// For a new connection. The old one must be shut.
  void reset();
  /// Whether another connection may still read this one's packets. Until then no new one may write there.
  bool is_lent() const;

 private:
  struct Loan {
    std::uint64_t position;
    std::function<bool()> has_ended;
  };

  void post(Connection& connection, std::span<const std::byte> bytes);

  const RegisteredMemory& control_;
  int peer_, nodes_;
  std::span<std::byte> outgoing_, incoming_;
  /// A packet never wraps. One that starts near the ring's end hangs over it.
  std::uint32_t ring_bytes_;
  MailboxCells& cells_;
  std::uint32_t target_, cell_;  // in the peer's region
  std::uint64_t written_ = 0, read_ = 0, freed_ = 0;
  std::span<const std::byte> current_;  // the packet that is being handed over
  std::deque<Loan> loans_;
};

}  // namespace tutti::detail
