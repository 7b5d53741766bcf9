#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "lib/network/control.hpp"

namespace tutti::detail {

/// The one answer to whether a node has gone.
///
/// A node has left if it has said so. It is dead at once if its process is known to have ended, or if no route to it
/// can come back; and otherwise once it has been out of reach for the reconnect timeout. A frozen node is alive.
class Membership {
 public:
  /// A node that has lost another, and how.
  struct Loss {
    int witness, lost;
    std::string cause;
  };

  Membership(ControlChannel& control, LinkStateTable& states, int node, Seconds reconnect_timeout);

  /// Judges every node again, and returns those that have newly gone.
  RankSet update(Time now);
  /// Takes all nodes for gone, since this one is leaving. Returns those that had not.
  RankSet isolate();

  RankSet gone() const { return gone_; }
  RankSet dead() const { return states_.own().dead; }
  /// Those that have left with no loss of their own.
  RankSet left_in_order() const;
  /// Since when no route has led to a node that is still alive.
  std::optional<Time> out_of_reach_since(int node) const { return out_of_reach_since_[node]; }
  Seconds reconnect_timeout() const { return reconnect_timeout_; }

  /// Why a node has gone, for a group of these nodes. If the fabric has split, all on one side give the same answer.
  Loss explain(int node, RankSet group) const;

  /// Asks the relays on a group's way to a node whether their proxies run.
  void ping_relays_to(int node, RankSet group, Time now);
  /// The nearest of those that have not answered.
  RankSet frozen_relays_to(int node, RankSet group, Time now) const;
  /// Whether two other nodes that still talk to each other have a route through this one.
  bool is_needed_as_relay() const;
  /// Whether they would have, if a cable failed.
  bool is_spare_relay() const;

 private:
  struct Departure {
    bool is_dead;
    std::string cause;  // empty if it is out of reach
  };

  std::optional<Departure> judge(int node, Time now);
  std::optional<Departure> judge_fixed_link(int node, const Connection& connection, Time now);
  RankSet relays_to(int node, RankSet group) const;
  bool any_partners(const std::function<bool(int a, int b)>& condition) const;
  bool is_confirmed_dead(int node) const;
  bool is_overdue(int node, Time now) const;

  ControlChannel& control_;
  LinkStateTable& states_;
  int node_;
  Seconds reconnect_timeout_;
  RankSet gone_ = 0;
  std::array<std::optional<Time>, kMaxRanks> out_of_reach_since_;
  std::array<std::string, kMaxRanks> causes_;
  std::array<Time, kMaxRanks> next_ping_{};
};

}  // namespace tutti::detail
