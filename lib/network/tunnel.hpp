#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "lib/base/clock.hpp"
#include "lib/network/packet.hpp"

namespace tutti::detail {

/// A reliable, ordered way to any node, from proxy to proxy over whatever links are up. It carries the proxies'
/// messages, and as a connection the puts that have no path, for which the peer's proxy plays the NIC.
///
/// Packets overtake each other on different links, and are lost with them. So fragments are numbered, and sent until
/// there is an ack. Relays may therefore drop what they cannot pass on, and never wait. And since each number lands
/// once, what a frozen relay sends when it wakes does no harm.
class Tunnel final : public Connection {
 public:
  using Deliver = std::function<void(std::span<const std::byte> message)>;

  Tunnel(const MemoryTable& memories, int node, int peer)
      : Connection("other ranks' proxies"), memories_(memories), node_(node), peer_(peer) {}

  bool progress() override { return false; }
  bool backed_up() const override { return !put_ends_.empty(); }
  bool delivered() override { return fragments_.empty(); }
  void check_liveness() override {}

  void send_message(std::span<const std::byte> message);

  /// The next packet to send, if one is due. Its body lasts until the next call.
  std::optional<Packet> next();
  /// Takes a fragment or an ack, and delivers the messages that it completes. Throws Error if it is malformed.
  void take(const Packet& packet, const Deliver& deliver);
  /// Sends again all that has no ack.
  void rewind() { in_flight_ = bytes_in_flight_ = 0; }
  /// Does so if the ack is overdue.
  void rewind_if_overdue(Time now);
  /// Drops all that it holds, since the peer has gone.
  void abandon();

  bool is_idle() const { return fragments_.empty() && !owes_ack_; }
  bool has_sent_all() const { return in_flight_ == fragments_.size() && !owes_ack_; }
  /// For how long the peer has owed an ack.
  Clock::duration unanswered_for(Time now) const { return fragments_.empty() ? 0s : now - last_answer_; }

 protected:
  void start(const Put& put) override;

 private:
  void add_fragments(Packet::Head head, std::span<const std::byte> data);
  void take_ack(std::uint64_t number);
  void keep_for_its_turn(const Packet& packet);
  void take_in_turn(const Packet& packet, const Deliver& deliver);
  /// Returns the part that it lies in.
  std::span<std::byte> land_body(const Packet& packet) const;

  const MemoryTable& memories_;
  std::uint32_t node_, peer_;
  std::deque<KeptPacket> fragments_;    // with no ack yet
  std::deque<std::uint64_t> put_ends_;  // the number that follows each unfinished put's last fragment
  std::size_t in_flight_ = 0, bytes_in_flight_ = 0;
  std::uint64_t numbered_ = 0, expected_ = 0;
  std::map<std::uint64_t, KeptPacket> early_;  // by number
  Bytes message_;                              // what has arrived of the next
  bool owes_ack_ = false;
  int rewinds_ = 0;  // since the last ack
  Time last_answer_, last_try_;
};

}  // namespace tutti::detail
