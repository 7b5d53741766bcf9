#pragma once

#include <deque>
#include <list>
#include <optional>

#include "lib/base/log.hpp"
#include "lib/network/control.hpp"
#include "lib/network/path.hpp"

namespace tutti::detail {

/// Keeps every path moving while any route to its peer is left.
///
/// A path keeps its two ends, so nodes need agree on nothing. What changes is a path's active connection: its own
/// link's, another to the same peer, or the tunnel. A path leaves a live connection once its puts there have finished.
/// If the connection has died, the path asks the peer how many have landed, and replays the rest. The peer answers only
/// after it has shut its own end, when no more can land.
///
/// A NIC that has come back to the bus has new keys. Its node sends them all whenever one of its links comes up, and
/// the peer's paths stay off that link until then. A key that a set-up left stale meanwhile breaks the link, and so is
/// mended.
class Failover {
 public:
  Failover(ControlChannel& control, LinkStateTable& states, MemoryTable& memories, int node, const Log& log);

  /// There is one for each link, or for a node that has none, one through the tunnel.
  int count_paths(int node) const { return static_cast<int>(peers_[node].paths.size()); }
  Path& path(int node, int index) { return peers_[node].paths[index].path; }

  void retire_puts() {
    for (Path* path : all_) path->retire();
  }
  /// Takes dead links down, and those that are down a step towards coming up.
  void poll_links(Time now, RankSet gone);
  /// Moves paths to the best connections, and answers peers that do so.
  void recover(RankSet gone);
  /// Takes a query, an answer or keys.
  void take(int node, const ControlMessage& message);
  void abandon(int node);

  /// Whether the last poll found every link up, and every path on its own.
  bool is_at_rest() const { return is_at_rest_; }

 private:
  struct LinkFailure {
    std::uint32_t link, epoch;
  };
  struct Steered {
    Path path;
    std::optional<LinkFailure> failure{};  // of its last connection, until it is known what has landed
    bool has_asked = false;
  };
  struct Peer {
    std::deque<Steered> paths;
    std::ptrdiff_t links_reported = 0;  // as up, by the last warning
  };
  struct Query {
    int node;
    std::uint64_t path;
    LinkFailure failure;
    Bytes proofs;
  };

  void take_down(int node, std::uint32_t index, const std::string& fault, Time now);
  void send_keys(int node, std::uint32_t index);
  void take_keys(int node, Link& link, std::span<const std::byte> body);
  void steer(int node, int index);
  void report_route(int node);
  bool try_answer(const Query& query);

  ControlChannel& control_;
  LinkStateTable& states_;
  MemoryTable& memories_;
  const Log& log_;
  std::vector<Peer> peers_;
  std::vector<Path*> all_;
  RankSet neighbours_ = 0;
  std::list<Query> queries_;
  bool is_at_rest_ = true;
};

}  // namespace tutti::detail
