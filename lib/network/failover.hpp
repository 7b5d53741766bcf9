#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "lib/base/log.hpp"
#include "lib/network/link.hpp"
#include "lib/network/link_state.hpp"
#include "lib/network/post_office.hpp"
#include "lib/network/tunnel.hpp"

namespace tutti::detail {

/// Keeps every RDMA path's contexts moving while any route to its peer is left.
///
/// Routes never change, so ranks need agree on nothing. What changes is a path's carrier: its own connection, another
/// to the same peer, or a tunnel through other ranks. To change carriers, this rank pauses the peer's paths and waits
/// until nothing that it has sent can still land: live carriers have delivered, and the peer has destroyed its ends of
/// dead ones. The peer's bulletin then shows its signal cells, and only what follows those is sent again.
class Failover {
 public:
  struct Turn {
    bool busy = false;     // with data, rather than gossip
    bool resumed = false;  // paths that were paused have a carrier again, and the router must catch up
  };

  Failover(const Region& region, std::span<Peer> peers, int rank, Log log);

  /// `settled` says that no put is held back between the router and the carriers.
  Turn turn(Time now, bool settled);
  /// Whether it has work that should not wait for a turn in thirty.
  bool in_use() const { return in_use_; }
  /// Whether only mail, or a connection that breaks, can give it work.
  bool at_rest() const { return !(in_use_ || is_mending_ || must_publish_ || closers_ || post_office_.has_outgoing()); }

  PostOffice& post_office() { return post_office_; }

  /// The neighbours that no route leads to any more, leaving out those that have closed.
  RankSet lost(Time now) const;
  /// The same for ranks at any distance, as far as gossip tells.
  RankSet cut_off() const;
  /// Tells all ranks that one of these is lost, unless there is none or another rank has said so much already.
  void report_loss(RankSet lost, Time now);
  bool awaits_verdict() const { return verdict_due_.has_value(); }
  /// The loss with which to fail. Several ranks may find a split at once, so all let the gossip settle, and then take
  /// the account of the lowest.
  std::optional<std::string> verdict(Time now) const;

  /// The ranks that are known to have received these exchanges from everyone.
  RankSet finished(std::span<const std::uint64_t, kContexts> sequences) const;
  /// Tells all ranks that this one has closed after these sequences.
  void close(std::span<const std::uint64_t, kContexts> last_sequences);
  /// Whether every rank in reach has all of those exchanges, and so cannot need this one for a detour.
  bool all_have_finished() const;
  /// The other ranks that have not closed, and whose messages to each other may need this one.
  RankSet dependants() const;
  /// Whether it has ever passed on others' letters.
  bool has_relayed() const { return has_relayed_; }
  /// Takes the place of `turn` after that. True when the neighbours know that this rank is going.
  bool leave();
  /// For a rank that has failed: revives no more paths.
  void give_up();

 private:
  struct Death {
    const Link* link;
    std::uint32_t incarnation;
  };
  /// A rank to which this one has paths.
  struct Neighbour {
    explicit Neighbour(int peer) : rank(peer) {}

    int rank;
    std::deque<Link> links;
    std::array<std::optional<Death>, kMaxPaths> deaths;  // of each path's last carrier
    std::deque<Letter> outgoing;                         // for it, or to pass on
    std::string last_fault;
    Time last_death;
  };

  void take(Letter letter);
  void take_bulletin(int rank, const Letter& letter);
  void route(Letter letter);
  void tend(Neighbour& neighbour, Link& link, Time now);
  void publish();
  void reroute(Neighbour& neighbour, bool settled);
  void settle(const Path& path, const LinkState* report);
  static void send_mail(Neighbour& neighbour);
  bool has_finished(const LinkState& bulletin, int rank, std::span<const std::uint64_t, kContexts> sequences) const;

  const Region& region_;
  std::span<Peer> peers_;
  int rank_;
  Log log_;
  LinkStateTable board_;
  std::deque<Neighbour> all_;
  std::array<Neighbour*, kMaxRanks> neighbours_{};
  RankSet tunnelled_;  // all ranks that RDMA reaches
  std::array<std::unique_ptr<Tunnel>, kMaxRanks> tunnels_;
  PostOffice post_office_;
  std::optional<Time> verdict_due_;
  RankSet closers_ = 0;  // who wait to see that this rank has finished
  bool must_publish_ = false, must_survey_ = false, in_use_ = false, is_mending_ = false, has_relayed_ = false;
  Turn turn_;
};

}  // namespace tutti::detail
