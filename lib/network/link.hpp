#pragma once

#include <array>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/network/counters.hpp"
#include "lib/network/link_state.hpp"
#include "lib/network/mailbox.hpp"
#include "lib/topology/probe.hpp"

namespace tutti::detail {

/// This node's end of a connection to a neighbour, and if that is a NIC's, of each that follows in its place.
///
/// An end that finds such a link broken, or hears that the other has, shuts its queue pair and offers a new one. Both
/// connect, both probe, and the link is up when both link states say so. A failure on the way starts the next epoch.
class Link {
 public:
  Link(VerifiedConnection first, RegisteredMemory& control, LinkStateTable& states, int node, int peer, int index);

  /// Shared memory, and the one socket between two ranks that have no choice of cables, are never made again.
  bool is_fixed() const { return nic_ == nullptr; }
  bool is_rdma() const { return nic_ && !nic_->port().is_tcp; }
  Nic* nic() const { return nic_; }
  const QpConfig& config() const { return config_; }
  /// The name of its first connection.
  const std::string& name() const { return name_; }
  const std::shared_ptr<LinkCounters>& counters() const { return counters_; }

  bool is_up() const { return connection_ != nullptr; }
  /// Whether it can carry communicators' puts too, and not only packets.
  bool has_keys() const { return is_up() && epoch_of_keys_ >= keys_due_; }
  bool owes_keys() const { return own().has_new_keys != 0; }
  /// The peer has sent its keys in that epoch.
  void take_keys(std::uint32_t epoch) { epoch_of_keys_ = epoch; }
  /// None while it is down.
  Connection* connection() const { return connection_.get(); }
  std::uint32_t epoch() const { return own().phase.epoch; }

  /// Why a link that is up must go down, if it must.
  std::optional<std::string> fault() const;
  /// Nothing lands through the old connection afterwards.
  void go_down(Time now);
  /// Takes a link that is down a step further.
  void reconnect(Time now);
  /// Takes it down for good.
  void abandon();
  void check_liveness();
  /// Whether a packet has lain unread at the peer for about three seconds of those checks.
  bool is_peer_frozen() const;

  // For a link that is up.

  const Mailbox& mailbox() const { return mailbox_; }
  void receive(const std::function<void(const Packet&)>& take) { mailbox_.receive(*connection_, take); }
  /// False if there is no room. If `from` is handing the packet over, this may post it from where it has landed.
  bool try_send(const Packet& packet, Link* from = nullptr);
  /// Passes on the link states that have not yet gone this way, as far as there is room.
  void gossip();
  bool has_gossip() const { return unsent_states() != 0; }

 private:
  const LinkState::End& own() const { return states_.own().ends[peer_][index_]; }
  LinkState::End& change_own() { return states_.change_own().ends[peer_][index_]; }
  const LinkState::End& theirs() const { return states_.of(peer_).ends[node_][index_]; }
  bool peer_has_moved_on() const { return theirs().phase.epoch > epoch(); }
  RankSet unsent_states() const;
  void start_over(Time now);
  void offer();
  void discard(std::unique_ptr<Connection> connection);

  RegisteredMemory& control_;
  LinkStateTable& states_;
  int node_, peer_, index_;
  Nic* nic_;
  QpConfig config_;
  std::unique_ptr<Connection> connection_;
  std::string name_;
  std::shared_ptr<LinkCounters> counters_ = std::make_shared<LinkCounters>();
  Mailbox mailbox_;
  std::array<std::uint64_t, kMaxRanks> versions_sent_{};
  std::uint64_t last_read_by_peer_ = 0;
  int checks_unread_ = 0;
  std::uint32_t epoch_of_keys_ = 0, keys_due_ = 0;

  // While it is down.
  std::unique_ptr<Connection> abandoned_;  // shut, and slow to destroy
  std::unique_ptr<NicConnection> next_;
  bool has_probed_ = false;
  Time rest_until_;
  std::vector<std::future<void>> discarding_;
  std::future<void> step_;  // owns `next_` meanwhile, and so is destroyed first
};

}  // namespace tutti::detail
