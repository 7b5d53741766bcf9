#include "lib/network/failover.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {

Failover::Failover(ControlChannel& control, LinkStateTable& states, MemoryTable& memories, int node, const Log& log)
    : control_(control),
      states_(states),
      memories_(memories),
      log_(log),
      peers_(static_cast<std::size_t>(states.size())) {
  for (const int other : Ranks{peers_of(node, states.size())}) {
    std::deque<Steered>& paths = peers_[other].paths;
    for (const Link& link : control.links(other))
      paths.push_back({Path{*link.connection(), static_cast<int>(paths.size()), !link.is_fixed()}});
    peers_[other].links_reported = std::ssize(paths);
    if (paths.empty()) paths.push_back({Path{control.tunnel(other), 0, false}});
    for (Steered& each : paths) all_.push_back(&each.path);
    neighbours_ |= states.are_neighbours(node, other) ? only(other) : 0;
  }
}

void Failover::poll_links(Time now, RankSet gone) {
  is_at_rest_ = true;
  for (const int node : Ranks{neighbours_ & ~gone}) {
    for (std::uint32_t index = 0; index < control_.links(node).size(); ++index) {
      Link& link = control_.links(node)[index];
      if (!link.is_up()) {
        link.reconnect(now);
        if (link.is_up()) log_.warn("a path to rank {} is up again ({})", node, link.connection()->name());
        if (link.is_up() && link.owes_keys()) send_keys(node, index);
      } else if (const std::optional fault = link.fault()) {
        take_down(node, index, *fault, now);
      }
      is_at_rest_ &= link.has_keys();
    }
  }
}

void Failover::take_down(int node, std::uint32_t index, const std::string& fault, Time now) {
  // Its last packets may have come just now, and say that this is only the peer's leaving. A peer also shuts its
  // end when it hears of this node's.
  control_.receive_out_of_band(), control_.receive();
  if (states_.of(node).has_left || states_.own().has_left) return;
  Link& link = control_.links(node)[index];
  const std::string text = fmt::format("{} ({})", fault, link.connection()->name());
  log_.warn("a path to rank {} is down: {}", node, text);
  states_.change_own().faults[node] = FixedText<192>{text};
  for (Steered& each : peers_[node].paths)
    if (each.path.active() == link.connection()) each.path.lose_connection(), each.failure = {index, link.epoch()};
  link.go_down(now);
}

void Failover::send_keys(int node, std::uint32_t index) {
  const Link& link = control_.links(node)[index];
  const std::vector keys = memories_.own_keys(link.config().port_index);
  Bytes body = copy_of(bytes_of(link.epoch()));
  std::ranges::copy(std::as_bytes(std::span{keys}), std::back_inserter(body));
  control_.send(node, {ControlMessage::Kind::keys, index, body});
}

void Failover::take_keys(int node, Link& link, std::span<const std::byte> body) {
  link.take_keys(take_value<std::uint32_t>(body));
  while (!body.empty()) memories_.set_key_of(node, link.config().peer_port_index, take_value<MemoryKey>(body));
}

void Failover::recover(RankSet gone) {
  queries_.remove_if([&](const Query& query) { return contains(gone, query.node) || try_answer(query); });
  for (const int node : Ranks{neighbours_ & ~gone})
    for (int index = 0; index < count_paths(node); ++index) steer(node, index);
}

void Failover::steer(int node, int index) {
  auto& [path, failure, has_asked] = peers_[node].paths[index];
  const int links = count_paths(node);
  int link = index;
  while (link < index + links && !control_.links(node)[link % links].has_keys()) ++link;
  Connection& best = link < index + links ? *control_.links(node)[link % links].connection() : control_.tunnel(node);
  if (path.active() == &best && !path.is_paused()) return;

  is_at_rest_ = false;
  path.pause();
  if (failure && path.has_puts_in_flight() && !std::exchange(has_asked, true)) {
    const std::vector proofs = path.proofs();
    Bytes body = copy_of(bytes_of(*failure));
    std::ranges::copy(std::as_bytes(std::span{proofs}), std::back_inserter(body));
    control_.send(node, {ControlMessage::Kind::query, static_cast<std::uint64_t>(index), body});
  }
  if (path.has_puts_in_flight() || !contains(states_.reachable(), node)) return;
  failure.reset(), has_asked = false;
  path.resume_on(best, link % links);
  report_route(node);
}

void Failover::report_route(int node) {
  const auto up = std::ranges::count_if(control_.links(node), &Link::has_keys);
  if (std::exchange(peers_[node].links_reported, up) == up) return;
  if (up == 0) return log_.warn("rank {} is now reached through other ranks' proxies", node);
  log_.warn("rank {} is now reached over {} of its {} paths", node, up, count_paths(node));
}

void Failover::take(int node, const ControlMessage& message) {
  std::span body = message.body;
  const std::size_t links = contains(neighbours_, node) ? control_.links(node).size() : 0;
  if (message.subject >= links) fail("rank {} named a path that does not exist", node);
  if (message.kind == ControlMessage::Kind::keys) return take_keys(node, control_.links(node)[message.subject], body);
  if (message.kind == ControlMessage::Kind::query) {
    const auto failure = take_value<LinkFailure>(body);
    if (failure.link >= links) fail("rank {} named a link that does not exist", node);
    return queries_.push_back({node, message.subject, failure, copy_of(body)});
  }
  Steered& steered = peers_[node].paths[message.subject];
  if (!steered.has_asked) fail("rank {} answered a query that was not made", node);
  steered.path.rewind(take_value<std::uint32_t>(body));
}

bool Failover::try_answer(const Query& query) {
  if (control_.links(query.node)[query.failure.link].epoch() <= query.failure.epoch) return false;
  std::uint32_t landed = 0;
  for (std::span<const std::byte> rest = query.proofs; !rest.empty();) {
    const auto proof = take_value<ArrivalProof>(rest);
    const std::span part = memories_.part_for(proof.memory, 0, 0, proof.cell);
    if (!part.empty() && proof.cell != Put::kNoCell && acquire(word_at(part, proof.cell)) >= proof.value)
      landed = proof.puts;
  }
  control_.send(query.node, {ControlMessage::Kind::answer, query.path, bytes_of(landed)});
  return true;
}

void Failover::abandon(int node) {
  for (Steered& each : peers_[node].paths) each.path.abandon();
}

}  // namespace tutti::detail
