#include "lib/network/control.hpp"

#include <algorithm>
#include <utility>

namespace tutti::detail {
namespace {

/// More than all tunnels through a node have in flight, unless a neighbour is frozen.
constexpr std::size_t kMostQueuedBytes = 16 << 20;

}  // namespace

ControlChannel::ControlChannel(Connections& connections, LinkStateTable& states, int node, Handler handler)
    : states_(states), node_(node), handler_(std::move(handler)) {
  for (int other = 0; other < states.size(); ++other) {
    Peer& peer = peers_.emplace_back(*connections.memories, node, other);
    for (int index = 0; VerifiedConnection& first : connections.to[other])
      links_.push_back(&peer.links.emplace_back(std::move(first), *connections.control, states, node, other, index++));
    if (Fd& socket = connections.out_of_band[other]) peer.socket.emplace(std::move(socket), other);
  }
}

void ControlChannel::add_doorbells(Doorbells& doorbells) const {
  for (const Link* link : links_) link->mailbox().add_doorbells(doorbells);
}

void ControlChannel::send(int node, const ControlMessage& message) {
  Bytes bytes;
  for (const std::span part : {bytes_of(message.kind), bytes_of(message.subject), message.body})
    bytes.insert(bytes.end(), part.begin(), part.end());
  tunnel(node).send_message(bytes);
}

bool ControlChannel::progress() {
  bool busy = false;
  for (const Link* link : links_)
    if (link->is_up()) busy |= link->connection()->progress();
  return busy;
}

bool ControlChannel::receive() {
  for (Link* link : links_)
    if (link->is_up() && (link->mailbox().has_packets() || link->mailbox().owes_room()))
      link->receive([&](const Packet& packet) { take(packet, *link); });
  return std::exchange(has_moved_data_, false);
}

void ControlChannel::receive_out_of_band() {
  for (Peer& peer : peers_)
    if (peer.socket) peer.socket->receive(states_);
}

void ControlChannel::check_liveness() {
  RankSet frozen = 0;
  for (Peer& peer : peers_)
    for (Link& link : peer.links) link.check_liveness(), frozen |= link.is_peer_frozen() ? only(peer.node) : 0;
  if (frozen != states_.own().frozen) states_.change_own().frozen = frozen;
}

void ControlChannel::take(const Packet& packet, Link& from) {
  const int source = static_cast<int>(packet.head.from);
  if (std::span<const std::byte> body = packet.body; packet.head.kind == Packet::Kind::link_state)
    return states_.take(source, take_value<LinkState>(body));
  has_moved_data_ |= packet.head.kind == Packet::Kind::put;
  if (std::cmp_not_equal(packet.head.to, node_)) return route(packet, &from);
  has_moved_data_ |= tunnel(source).backed_up();
  tunnel(source).take(packet, [&](std::span<const std::byte> message) {
    const auto kind = take_value<ControlMessage::Kind>(message);
    const auto subject = take_value<std::uint64_t>(message);
    handler_(source, {kind, subject, message});
  });
}

ControlChannel::Peer* ControlChannel::next_hop(int node) {
  if (peers_[node].has_fixed_link()) return &peers_[node];
  return contains(states_.reachable(), node) ? &peers_[states_.next_hop(node)] : nullptr;
}

void ControlChannel::route(const Packet& packet, Link* from) {
  Peer* const hop = next_hop(static_cast<int>(packet.head.to));
  if (!hop || packet.head.hops_left == 0 || hop->outgoing_bytes > kMostQueuedBytes) return;
  if (hop->outgoing.empty() && try_send(*hop, packet, from)) return;
  hop->outgoing_bytes += hop->outgoing.emplace_back(packet).bytes();
}

/// On the link with most room, so that each carries what it can. A packet that has no link is lost.
bool ControlChannel::try_send(Peer& peer, const Packet& packet, Link* from) {
  Link* best = nullptr;
  for (Link& link : peer.links)
    if (link.is_up() && (!best || link.mailbox().room() > best->mailbox().room())) best = &link;
  return !best || best->try_send(packet, from);
}

void ControlChannel::transmit(Time now) {
  for (Peer& peer : peers_) {
    const Peer* const hop = peer.tunnel.is_idle() ? nullptr : next_hop(peer.node);
    if (!hop) continue;
    // Copies would only fill the mailbox of a neighbour that is frozen.
    const auto is_unread = [](const Link& link) { return link.is_up() && link.mailbox().is_unread(); };
    if (!hop->has_fixed_link() && std::ranges::none_of(hop->links, is_unread)) peer.tunnel.rewind_if_overdue(now);
    while (const std::optional packet = peer.tunnel.next()) route(*packet);
  }
  for (Peer& peer : peers_) {
    send_packets(peer);
    if (peer.socket) peer.socket->send(states_);
  }
}

void ControlChannel::send_packets(Peer& peer) {
  for (Link& link : peer.links)
    if (link.is_up()) link.gossip();
  for (; !peer.outgoing.empty() && try_send(peer, peer.outgoing.front()); peer.outgoing.pop_front())
    peer.outgoing_bytes -= peer.outgoing.front().bytes();
}

void ControlChannel::rewind() {
  for (Peer& peer : peers_)
    if (!peer.has_fixed_link()) peer.tunnel.rewind();
}

void ControlChannel::abandon(int node) {
  for (Link& link : links(node)) link.abandon();
  tunnel(node).abandon();
}

bool ControlChannel::has_packets() const {
  return std::ranges::any_of(links_, [](const Link* link) { return link->is_up() && link->mailbox().has_packets(); });
}

bool ControlChannel::is_backed_up() const {
  return std::ranges::any_of(links_,
                             [](const Link* link) { return link->is_up() && link->connection()->backed_up(); }) ||
         std::ranges::any_of(peers_,
                             [](const Peer& peer) { return !peer.outgoing.empty() || peer.tunnel.backed_up(); });
}

bool ControlChannel::is_at_rest() const {
  return std::ranges::all_of(peers_, [](const Peer& peer) { return peer.outgoing.empty() && peer.tunnel.is_idle(); }) &&
         std::ranges::none_of(links_, [](const Link* link) { return link->is_up() && link->mailbox().owes_room(); });
}

bool ControlChannel::has_delivered(Time now, Seconds patience) {
  return std::ranges::all_of(peers_, [&](Peer& peer) {
    const Peer* const hop = next_hop(peer.node);
    if (!hop || peer.tunnel.unanswered_for(now) > patience || peer.has_hung_up()) return true;
    // A neighbour finds what is in its mailbox even if it is frozen now. Only an ack tells that of a node further off.
    const auto is_done = [](const Link& link) {
      return !link.is_up() || link.connection()->broken() || (!link.has_gossip() && link.connection()->delivered());
    };
    return (hop == &peer ? peer.tunnel.has_sent_all() : peer.tunnel.is_idle()) && peer.outgoing.empty() &&
           std::ranges::all_of(peer.links, is_done);
  });
}

}  // namespace tutti::detail
