#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "lib/network/doorbells.hpp"
#include "lib/network/failover.hpp"
#include "lib/network/health.hpp"
#include "lib/network/membership.hpp"
#include "lib/network/protocol.hpp"

namespace tutti::detail {

/// Names a communicator on all of its nodes.
using GroupId = std::uint64_t;

/// A rank as the network sees it: its number in the communicator that built the network.
struct NodeId {
  int index;
};

/// The network's side of a communicator: its memory, its protocols, and what has become of each member. It outlives
/// the communicator for as long as peers may write that memory. Everything here needs the network's lock.
///
/// A member that fails tells all the others why. One that closes tells them so, and frees its memory once each has
/// released it, which a peer's proxy does by itself. Only memory that is lent stays until the peers have closed too.
class Attachment {
 public:
  /// What it uses of the network.
  struct Services {
    ControlChannel& control;
    const LinkStateTable& states;
    Failover& failover;
    Membership& membership;
    MemoryTable& memories;
    Doorbells::Bell doorbell;
  };
  struct Identity {
    GroupId id;
    std::vector<NodeId> nodes;  // by rank
    int rank;
  };
  /// What peers' kernels may go on using after this rank has closed.
  enum class Loan { nothing, device_buffer, windows };

  Attachment(Identity identity, std::shared_ptr<Health> health, Log log, const Services& services);

  // These, `links_to`, `count_paths` and `is_lending` need no lock.
  const Identity& identity() const { return identity_; }
  const Log& log() const { return log_; }
  const std::shared_ptr<GroupTraffic>& traffic() const { return traffic_; }
  int rank() const { return identity_.rank; }
  int size() const { return static_cast<int>(identity_.nodes.size()); }
  Health& health() const { return *health_; }

  // For set-up.

  RegisteredMemory& add(std::unique_ptr<RegisteredMemory> memory);
  void add(std::unique_ptr<Protocol> protocol) { protocols_.push_back(std::move(protocol)); }
  void set_monitor(std::unique_ptr<Monitor> monitor) { monitor_ = std::move(monitor); }
  /// In the network's page. After a quiet spell the protocols are polled seldom, until a kernel changes that word.
  std::uint32_t doorbell_offset() const { return services_.doorbell.offset(); }
  void lend(Loan loan) { loan_ = std::max(loan_, loan), is_lending_ = true; }
  std::deque<Link>& links_to(int peer) const { return services_.control.links(node_of(peer)); }
  int count_paths(int peer) const { return services_.failover.count_paths(node_of(peer)); }
  Flow& make_flow(int peer, int path);

  // For protocols.

  void send(int peer, ControlMessage::Kind kind, std::span<const std::byte> body = {}) const;

  // For monitors.

  /// Of a peer that has closed.
  const FinalCounts& final_counts(int peer) const { return final_counts_[peer]; }
  /// Finds out, within a second or two, whether these peers are late only because a relay is frozen.
  void probe_relays(RankSet late, bool is_collective, Time now) const;
  /// Those peers by name, or in their place such a relay.
  std::string blame(RankSet late, bool is_collective, Time now) const;

  // For closing.

  /// From now on a failure matters only if it keeps this rank's data from a peer.
  void begin_closing() { phase_ = std::max(phase_, Phase::draining); }
  RankSet undelivered() const;
  /// Tells the peers.
  void close();
  /// The peers whose proxies have yet to release this rank's memory, and should not wait for their programs to do so.
  RankSet awaited() const;
  /// Those of them that have owed an answer for so long.
  RankSet silent_for(Seconds patience, Time now) const;
  bool is_open() const { return phase_ != Phase::closed; }
  bool is_released() const { return is_released_; }
  bool is_lending() const { return is_lending_; }
  bool serves_windows() const { return loan_ == Loan::windows; }
  /// The nodes that it may still have to talk to.
  RankSet partners() const { return nodes_of(unsettled()); }

  // For the proxy.

  /// Whether it has had work lately, and so is worth polling.
  bool is_active() const { return is_active_; }
  /// Works that out again.
  bool wake(Time now);
  /// True if it did anything.
  bool poll();
  bool is_backed_up() const;
  /// Has the monitor look.
  void watch(Time now);
  void take(int node, const ControlMessage& message);
  /// Acts on what has become of this rank and the others.
  void advance(Time now);

  /// Set by a caller on the host that polls in the proxy's place.
  enum class Inline { none, under_way, given_up };
  std::atomic<Inline> inline_progress = Inline::none;
  Time hot_until = Time::min();

 private:
  enum class Phase { open, draining, closed };

  int node_of(int rank) const { return identity_.nodes[rank].index; }
  RankSet nodes_of(RankSet ranks) const;
  RankSet ranks_of(RankSet nodes) const;
  RankSet peers() const;
  void avoid_cuts();
  void take_closed(int peer, std::span<const std::byte> body);
  void check_members(Time now);
  RankSet missed() const;
  void broadcast_error(Time now);
  void exit_if_due(Time now);
  void release_peers();
  void announce_closing();
  void shut_flows(RankSet peers);
  RankSet busy_flows() const;
  RankSet unsettled() const;
  void release();

  const Identity identity_;
  const std::shared_ptr<Health> health_;
  const Log log_;
  const std::shared_ptr<GroupTraffic> traffic_ = std::make_shared<GroupTraffic>();
  Services services_;
  std::vector<std::unique_ptr<RegisteredMemory>> memories_;
  std::vector<std::pair<int, std::unique_ptr<Flow>>> flows_;  // with their peers
  std::vector<std::unique_ptr<Protocol>> protocols_;
  std::unique_ptr<Monitor> monitor_;
  Loan loan_ = Loan::nothing;
  Phase phase_ = Phase::open;
  bool is_active_ = true;
  Time active_until_ = Time::min();
  std::optional<Time> failed_at_;
  Time last_free_;

  // The peers that have closed; whose nodes have gone; and that are known to be out of reach.
  RankSet closed_ = 0, gone_ = 0, out_of_reach_ = 0;
  // Those that get no more puts; that have been told so; that have been told of this rank's closing; that put no more.
  RankSet shut_ = 0, released_ = 0, told_ = 0, released_by_ = 0;
  std::array<FinalCounts, kMaxRanks> final_counts_{};
  bool is_released_ = false;
  std::atomic<bool> is_lending_ = false;
};

}  // namespace tutti::detail
