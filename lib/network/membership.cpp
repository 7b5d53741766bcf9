#include "lib/network/membership.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

/// A proxy that runs answers a ping in milliseconds.
constexpr auto kPingPeriod = 1s;

}  // namespace

Membership::Membership(ControlChannel& control, LinkStateTable& states, int node, Seconds reconnect_timeout)
    : control_(control), states_(states), node_(node), reconnect_timeout_(reconnect_timeout) {}

RankSet Membership::update(Time now) {
  const RankSet before = gone_;
  for (const int node : Ranks{peers_of(node_, states_.size()) & ~gone_}) {
    if (!judge(node, now)) continue;
    // What it sent last may have landed just now, and say that it has closed, or why it has failed.
    control_.progress(), control_.receive_out_of_band(), control_.receive();
    const std::optional departure = judge(node, now);
    if (!departure) continue;
    causes_[node] = departure->cause;
    gone_ |= only(node), out_of_reach_since_[node].reset();
    if (departure->is_dead) states_.change_own().dead |= only(node);
  }
  return gone_ & ~before;
}

RankSet Membership::isolate() {
  const RankSet peers = peers_of(node_, states_.size());
  return peers & ~std::exchange(gone_, peers);
}

std::optional<Membership::Departure> Membership::judge(int node, Time now) {
  const std::deque<Link>& links = control_.links(node);
  std::optional<Time>& since = out_of_reach_since_[node];
  if (states_.of(node).has_left) return Departure{false, since ? "" : "its process has exited"};
  if (!links.empty() && links[0].is_fixed()) return judge_fixed_link(node, *links[0].connection(), now);

  const bool is_reachable = contains(states_.reachable(), node);
  since = is_reachable ? std::nullopt : std::optional{since.value_or(now)};
  // A reset alone might come from a firewall. Its other neighbours may be too frozen to confirm it.
  if (control_.has_hung_up(node) &&
      (links.empty() ? !is_reachable || is_confirmed_dead(node) : std::ranges::none_of(links, &Link::is_up)))
    return Departure{true, links.empty() ? kHasEnded : fmt::format("{} ({})", kHasEnded, links[0].name())};
  if (is_overdue(node, now) || !contains(states_.recoverable(), node) || contains(states_.of(node).dead, node_))
    return Departure{true, ""};
  return std::nullopt;
}

std::optional<Membership::Departure> Membership::judge_fixed_link(int node, const Connection& connection, Time now) {
  std::optional<Time>& since = out_of_reach_since_[node];
  since = connection.silence() == 0s ? std::nullopt : std::optional{since.value_or(now - connection.silence())};
  if (!connection.broken() && !is_overdue(node, now)) return std::nullopt;
  const std::string_view fault =
      connection.broken() ? connection.fault() : std::string_view{"its machine does not answer"};
  return Departure{true, fmt::format("{} ({})", fault, connection.name())};
}

bool Membership::is_confirmed_dead(int node) const {
  RankSet dead = 0;
  for (int other = 0; other < states_.size(); ++other) dead |= states_.of(other).dead;
  return contains(dead, node);
}

bool Membership::is_overdue(int node, Time now) const {
  const std::optional<Time>& since = out_of_reach_since_[node];
  return since && now >= deadline_after(reconnect_timeout_, *since);
}

Membership::Loss Membership::explain(int node, RankSet group) const {
  // It may be lost only because a member on the way to it has died, and have found that out first.
  for (const RankSet suspects : {group & states_.of(node).dead & ~only(node_), only(node), group & dead()}) {
    for (const int suspect : Ranks{suspects}) {
      if (!causes_[suspect].empty()) return {node_, suspect, causes_[suspect]};
      if (suspect != node && !contains(gone_, suspect) && control_.has_hung_up(suspect))
        return {node_, suspect, kHasEnded};
    }
  }
  RankSet away = only(node);
  for (const int other : Ranks{group})
    if (out_of_reach_since_[other] || (contains(gone_, other) && causes_[other].empty())) away |= only(other);
  const RankSet here = (group | only(node_)) & ~away & ~gone_;
  for (const int witness : Ranks{here})
    for (const int lost : Ranks{away})
      if (const std::string_view fault = states_.of(witness).faults[lost].view(); !fault.empty())
        return {witness, lost, std::string{fault}};
  return {*Ranks{here}, *Ranks{away}, "no route to it is left"};
}

RankSet Membership::left_in_order() const {
  RankSet nodes = 0;
  for (const int node : Ranks{gone_ & ~dead()})
    nodes |= states_.of(node).has_left && !states_.of(node).dead ? only(node) : 0;
  return nodes;
}

/// A tunnel goes round a frozen node, but a collective's route through a member does not.
RankSet Membership::relays_to(int node, RankSet group) const {
  return states_.on_best_way(node_, node) | (states_.on_planned_way(node_, node) & group);
}

void Membership::ping_relays_to(int node, RankSet group, Time now) {
  for (const int relay : Ranks{relays_to(node, group)}) {
    if (now < next_ping_[relay] || !control_.tunnel(relay).is_idle()) continue;
    control_.send(relay, {ControlMessage::Kind::ping});
    next_ping_[relay] = now + kPingPeriod;
  }
}

RankSet Membership::frozen_relays_to(int node, RankSet group, Time now) const {
  RankSet silent = 0;
  for (const int relay : Ranks{relays_to(node, group)})
    silent |= control_.tunnel(relay).unanswered_for(now) > kPingPeriod ? only(relay) : 0;
  RankSet nearest = 0;
  for (const int relay : Ranks{silent}) nearest |= states_.on_shortest_way(node_, relay) & silent ? 0 : only(relay);
  return nearest;
}

bool Membership::is_needed_as_relay() const {
  // One that is out of reach may need it again.
  for (const int node : Ranks{states_.recoverable() & ~states_.reachable() & ~gone_})
    if (states_.of(node).partners & ~gone_ & ~only(node_)) return true;
  return any_partners(
      [&](int a, int b) { return contains(states_.on_best_way(a, b) | states_.on_shortest_way(a, b), node_); });
}

bool Membership::is_spare_relay() const {
  return any_partners([](int, int) { return true; });
}

/// Whether it holds for any two other nodes that still talk to each other.
bool Membership::any_partners(const std::function<bool(int a, int b)>& condition) const {
  const RankSet others = states_.reachable() & ~gone_ & ~only(node_);
  for (const int a : Ranks{others})
    for (const int b : Ranks{others & states_.of(a).partners & ranks_below(a)})
      if (contains(states_.of(b).partners, a) && condition(a, b)) return true;
  return false;
}

}  // namespace tutti::detail
