#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "lib/base/text.hpp"
#include "lib/topology/port_pair.hpp"
#include "lib/transport/nic.hpp"

namespace tutti::detail {

/// How far one end of a link has come. Each new connection for the link is its next epoch.
struct LinkPhase {
  enum class Step : std::uint32_t { closed, offered, connected, verified };

  auto operator<=>(const LinkPhase&) const = default;

  std::uint32_t epoch = 0;  // to show one is to say that this end has shut all earlier ones
  Step step = Step::verified;
};

/// All that a node has to tell the others. Only the newest counts, so gossip may lose, repeat or skip any.
struct LinkState {
  struct End {
    LinkPhase phase;
    QueuePairAddress address{};
    /// Whether its NIC has come back to the bus since set-up. Then this is the control region's key, and the others
    /// follow.
    std::uint32_t has_new_keys = 0, control_key = 0;
  };

  std::uint64_t version = 0;
  End ends[kMaxRanks][kMaxPaths]{};
  FixedText<192> faults[kMaxRanks]{};  // why a link to each node last went down
  RankSet partners = 0;                // the nodes that it may still have to talk to
  RankSet dead = 0;                    // those that it has given up
  RankSet frozen = 0;                  // the neighbours that have stopped reading its packets
  std::uint32_t has_left = 0;
};

/// The newest link state of every node, and the routes that follow from them. Pure logic.
class LinkStateTable {
 public:
  LinkStateTable(std::span<const PortPair> paths, int node, int nodes);

  int size() const { return static_cast<int>(states_.size()); }
  const LinkState& of(int node) const { return states_[node]; }
  const LinkState& own() const { return states_[node_]; }
  /// What is changed through this goes out as the next version.
  LinkState& change_own() { return ++states_[node_].version, is_stale_ = true, states_[node_]; }
  /// Keeps another node's state if it is news.
  void take(int node, const LinkState& state);

  /// Works the routes out again if any state has changed. True if packets may have been lost or held up.
  bool update_routes();

  /// The links that probing found between them.
  int count_links(int a, int b) const { return links_[a][b]; }
  bool are_neighbours(int a, int b) const { return count_links(a, b) != 0; }
  /// The nodes with a way to them over such links that are up.
  RankSet reachable() const { return reachable_; }
  /// The same if all links came up again, but for those of nodes that have gone.
  RankSet recoverable() const { return recoverable_; }
  /// The neighbour on a best way to a reachable node: a shortest, but through a frozen node only if there is no other.
  int next_hop(int node) const { return next_hop_[node]; }
  /// The nodes on any best way between two others, and on any shortest way.
  RankSet on_best_way(int a, int b) const { return between(costs_, a, b); }
  RankSet on_shortest_way(int a, int b) const { return between(hops_, a, b); }
  /// The others for which a collective's tiles may wait: those on a shortest way at set-up. After a cut it is all,
  /// since a stream that changes its routes waits for every member.
  RankSet on_planned_way(int a, int b) const;
  /// The neighbours that have no link up between them.
  const Graph& cut() const { return cut_; }

 private:
  using Matrix = std::array<std::array<int, kMaxRanks>, kMaxRanks>;

  bool may_join(int a, int b) const;
  /// The links between them that are up, a bit each.
  std::uint64_t links_up(int a, int b) const;
  Matrix distances(const Graph& graph, RankSet avoided) const;
  RankSet between(const Matrix& distances, int a, int b) const;

  int node_;
  std::vector<LinkState> states_;
  Matrix links_{}, hops_{}, planned_hops_{}, costs_{};
  std::array<int, kMaxRanks> next_hop_{};
  std::array<std::uint64_t, kMaxRanks> links_up_{};  // of each node, a bit each
  Graph cut_{};
  RankSet reachable_ = 0, recoverable_ = 0, frozen_ = 0;
  bool is_stale_ = true, has_had_cut_ = false;
};

}  // namespace tutti::detail
