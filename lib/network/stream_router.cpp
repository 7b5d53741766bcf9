#include "lib/network/stream_router.hpp"

#include <bit>
#include <utility>

#include "lib/base/ranks.hpp"
#include "lib/network/path_table.hpp"
#include "lib/topology/waves.hpp"

namespace tutti::detail {

StreamRouter::StreamRouter(Attachment& attachment, const Topology& topology, const Routes& routes, WaveMode wave_mode)
    : attachment_(attachment),
      nodes_(topology.nodes),
      wave_mode_(wave_mode),
      whole_{{}, topology.cabling.paths, routes},
      latest_(whole_),
      multicasts_(nodes_.size()) {}

bool StreamRouter::start(StreamSender& sender, const StreamRings& stream) {
  follow(whole_, sender, stream);
  // Two ranks have no other way.
  const bool may_move = stream.kind == kMulticast && std::popcount(whole_.routes.reached(stream.source)) > 1 &&
                        contains(whole_.routes.reached(stream.source) | only(stream.source), attachment_.rank());
  if (may_move) multicasts_[stream.source] = {&sender, stream, {}};
  return may_move || sender.next_ranks() != 0;
}

void StreamRouter::follow(const Plan& plan, StreamSender& sender, const StreamRings& stream) {
  const int rank = attachment_.rank();
  const Routes& routes = plan.routes;
  const bool is_source = stream.source == rank;
  bool is_routed = false;
  for (int route = 0; route < kRoutes; ++route) {
    for (const int next : routes.next_ranks(stream.source, route, rank)) {
      const RankSet behind = routes.subtree(stream.source, route, next) & stream.readers;
      if (behind == 0) continue;
      const int path = routes.hop(stream.source, route, next).path;
      const PortPair& pair = plan.paths[path];
      const Hop hop{nullptr, wave_of(pair, rank, wave_mode_, whole_.routes.summary()), pair.at(rank).port,
                    pair.forwarded};
      StreamSender::Turn turn{&leg_to(next, link_of(plan.paths, path), hop, sender, stream), {}};
      for (const int peer : Ranks{is_source ? behind & ~only(next) : 0})
        turn.relayed.push_back(&traffic_behind_relay(peer, route));
      sender.add(route, std::move(turn));
      is_routed = true;
    }
  }
  const RankSet unrouted = is_source ? stream.readers & nodes_[rank].remote & ~routes.reached(rank) : 0;
  for (int step = 1; step < attachment_.size(); ++step)
    if (const int peer = (rank + step) % attachment_.size(); contains(unrouted, peer))
      add_network_path(sender, stream, peer);
  sender.start(!is_routed);
}

void StreamRouter::add_network_path(StreamSender& sender, const StreamRings& stream, int peer) {
  StreamSender::Leg& leg = leg_to(peer, stream.index % attachment_.count_paths(peer), {}, sender, stream);
  for (int route = 0; route < kRoutes; ++route) sender.add(route, {&leg, {}});
}

StreamSender::Leg& StreamRouter::leg_to(int peer, int link, Hop hop, StreamSender& sender, const StreamRings& stream) {
  if (StreamSender::Leg* const known = sender.find_leg(peer, link)) return *known;
  hop.flow = &attachment_.make_flow(peer, link);
  return sender.add({peer, link, hop, stream.inbound[peer]});
}

/// Users see no relayed path to a peer that has a cable, so what goes round that counts as its first path's.
Traffic& StreamRouter::traffic_behind_relay(int peer, int route) const {
  PeerTraffic& traffic = (*attachment_.traffic())[peer];
  return attachment_.links_to(peer).empty() ? traffic.relayed[route] : traffic.by_path[0];
}

void StreamRouter::take(int peer, const ControlMessage& message) {
  if (message.kind == ControlMessage::Kind::rerouted) return void(unanswered_ &= ~only(peer));
  Multicast& multicast = multicasts_[peer];
  if (!multicast.sender) fail("rank {} moved a stream that has no other route", peer);
  std::span body = message.body;
  multicast.pending = take_value<Change>(body);
  multicast.sender->stop_at(multicast.pending->position);
}

void StreamRouter::advance(const Graph& cut) {
  // Once this rank has made a call, all members are set up, and so listen.
  if (const Multicast& own = multicasts_[attachment_.rank()];
      cut != announced_ && own.sender && !own.pending && own.sender->has_begun())
    announce(cut);
  for (Multicast& multicast : multicasts_) finish_change(multicast);
}

void StreamRouter::announce(const Graph& cut) {
  Multicast& own = multicasts_[attachment_.rank()];
  own.pending = {own.sender->posted(), announced_ = cut};
  own.sender->stop_at(own.pending->position);
  unanswered_ = whole_.routes.reached(attachment_.rank());
  for (const int peer : Ranks{unanswered_})
    attachment_.send(peer, ControlMessage::Kind::reroute, bytes_of(*own.pending));
}

void StreamRouter::finish_change(Multicast& multicast) {
  auto& [sender, stream, pending] = multicast;
  const bool is_own = stream.source == attachment_.rank();
  if (!pending || !sender->is_drained() || (is_own && unanswered_ & ~attachment_.health().closed_peers)) return;
  sender->forget_routes();
  follow(plan_without(pending->cut), *sender, stream);
  pending.reset();
  if (!is_own) attachment_.send(stream.source, ControlMessage::Kind::rerouted);
}

/// If the members' other cables do not join them, the tunnel may still find a way through outsiders.
const StreamRouter::Plan& StreamRouter::plan_without(const Graph& cut) {
  if (latest_.cut != cut) {
    PortPairs left = whole_.paths;
    std::erase_if(left, [&](const PortPair& path) { return contains(cut[path.low.rank], path.high.rank); });
    latest_ = {cut, left, Routes{nodes_, left}};
  }
  for (int source = 0; source < attachment_.size(); ++source)
    if (latest_.routes.reached(source) != whole_.routes.reached(source)) return whole_;
  return latest_;
}

}  // namespace tutti::detail
