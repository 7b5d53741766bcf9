#pragma once

#include <deque>
#include <optional>

#include "lib/base/clock.hpp"
#include "lib/network/mailbox.hpp"

namespace tutti::detail {

/// A connection to a peer with no path left: its puts travel as letters from proxy to proxy, and the peer's proxy plays
/// the NIC. Letters are lost with the paths that they take, so pieces are numbered and sent until there is a receipt.
/// Relays may therefore drop what they cannot pass on, and never wait.
class Tunnel final : public Connection {
 public:
  Tunnel(const Region& region, int rank, int peer)
      : Connection("other ranks' proxies"), region_(region), rank_(rank), peer_(peer) {}

  bool progress() override { return false; }
  bool backed_up() const override { return !pieces_.empty(); }
  bool delivered() override { return pieces_.empty(); }
  void check_liveness() override {}

  /// The next letter to send, if one is due.
  std::optional<Letter> next(Time now);
  /// Takes a piece or a receipt. Throws Error if it is malformed.
  void take(const Letter& letter);
  /// Sends again all that has no receipt.
  void rewind() { in_flight_ = 0; }

 protected:
  void start(const Put& put) override;

 private:
  const Region& region_;
  std::uint32_t rank_, peer_;
  std::deque<Letter> pieces_;       // with no receipt yet
  std::deque<std::uint64_t> ends_;  // the number that follows each unfinished put's last piece
  std::size_t in_flight_ = 0;       // of those
  std::uint64_t numbered_ = 0, expected_ = 0;
  bool owes_receipt_ = false;
  int rewinds_ = 0;  // since the last receipt
  std::optional<Time> give_up_at_;
};

}  // namespace tutti::detail
