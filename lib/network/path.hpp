// What the fabric hands to the proxy.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "lib/network/replay_log.hpp"
#include "lib/transport/nic.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

class CopyQueue;

inline constexpr int kWaves = 3;

/// A way to a peer that contexts are given to for good. An RDMA path outlives its connections.
struct Path {
  Path() = default;
  explicit Path(std::unique_ptr<Connection> first) : carrier(first.get()) { adopt(std::move(first)); }

  void adopt(std::unique_ptr<Connection> proved) {
    connection = std::move(proved);
    connection->count_into(*traffic);
    traffic->down = false;
  }
  /// What a dead carrier drops is sent again on the next.
  void post(const Put& put) const {
    if (carrier) carrier->post(put);
  }
  /// Posts what is new in the lane, for the path at `index` of those from `sender` to its peer.
  void send_lane(int index, int sender) {
    if (carrier && !paused)
      lane.send(*carrier, nic ? cell_in(offsetof(InboundHead, marks), index, sender) : Put::kNoCell);
  }
  /// Whether nothing that was posted is still on its way.
  bool is_settled() const { return !carrier || carrier->delivered() || carrier->broken(); }

  std::unique_ptr<Traffic> traffic = std::make_unique<Traffic>();
  std::unique_ptr<Connection> connection;  // none while it is down
  Connection* carrier = nullptr;           // that, another in its place, or none after one has died
  bool paused = false;                     // while its carrier changes
  ReplayLog lane;

  // For RDMA.
  Nic* nic = nullptr;
  QpConfig config{};
  int port = 0;
  int wave = 0;
};

/// A path, and the ranks that are reached through it: first the one at its far end, then that one's branches in turn.
struct Subtree {
  const Path* path;
  std::vector<int> ranks;
  std::uint64_t sent = 0;       // the last sequence
  std::uint64_t delivered = 0;  // what that was when the path's carrier last changed
};

struct Peer {
  /// The paths on which users' contexts, and channels, take turns.
  std::span<Path> connections() { return paths.empty() ? std::span{&tunnelled, 1} : paths; }

  /// In the same order at both ends. There are none to this rank itself, nor to a relayed peer.
  std::vector<Path> paths;
  /// What takes their puts to a relayed peer.
  Path tunnelled;
  /// The peer's inbound part, if kernels can write it directly.
  std::span<std::byte> mapped;
  /// What takes users' large puts there, if anything does.
  CopyQueue* copy_queue = nullptr;
  /// Through whom its puts on each context come.
  std::array<RankSet, kContexts> relays{};
  /// Where this rank sends what the peer puts on each context. For this rank itself, where its own puts go.
  std::array<std::vector<Subtree>, kContexts> branches;
  /// What this rank has sent the peer through relays, by context.
  std::array<Traffic, kContexts> relayed;
  /// How many RDMA paths the peer has to each rank.
  std::array<int, kMaxRanks> rdma_paths{};
  /// The ranks that it reaches only through others' proxies.
  RankSet relayed_to = 0;
};

}  // namespace tutti::detail
