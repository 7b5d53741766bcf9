#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/network/doorbells.hpp"
#include "lib/network/path.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Passes on the pieces and credits of send and recv to peers that are not mapped. Channel i takes a peer's connection
/// i mod their number, and its lane sees the puts through any change of carrier.
class P2pProtocol {
 public:
  P2pProtocol(const Region& region, std::span<Peer> peers, int rank);

  /// From any thread, before the first message. Until then a turn costs nothing.
  void wake() { awake_.store(true, std::memory_order_relaxed); }
  bool awake() const { return awake_.load(std::memory_order_relaxed); }

  void add_doorbells(Doorbells& doorbells) const;
  /// Whether some peer's pieces land only once the proxy has read them, since no NIC writes them.
  bool must_read() const { return must_read_; }

  /// True if it did anything. Throws Error if a kernel's request is malformed.
  bool turn();
  /// Whether some put needs further turns in order to leave.
  bool backed_up() const;
  /// The peers that may yet lack a piece. None needs the credits of a rank that closes.
  RankSet owed() const;

 private:
  struct Route {
    int peer, channel, index;
    Path* path;
    std::uint64_t pieces = 0, credits = 0;  // passed on
    std::uint64_t last_put = 0;             // the lane's number for the last piece
    bool owes = false;
  };

  bool take(Route& route);

  const Region& region_;
  int rank_, size_;
  std::vector<Route> routes_;
  bool must_read_ = false;
  std::atomic<bool> awake_ = false;
};

}  // namespace tutti::detail
