#include "lib/network/failover.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/error.hpp"
#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

/// More than all tunnels through a rank have in flight, unless a neighbour is frozen.
constexpr std::size_t kLongestQueue = 512;
/// A peer whose paths are all dead must be heard through others by then. Those others may be too frozen to say no.
constexpr auto kAnswerWithin = 6s;
/// Time for gossip to reach every rank that it can, many times over.
constexpr auto kGossipSettles = 500ms;

}  // namespace

Failover::Failover(const Region& region, std::span<Peer> peers, int rank, Log log)
    : region_(region),
      peers_(peers),
      rank_(rank),
      log_(std::move(log)),
      board_(peers, rank),
      tunnelled_(board_.reachable() & ~only(rank)) {
  const int size = static_cast<int>(peers.size());
  for (int peer = 0; peer < size; ++peer) {
    for (int path = 0; path < peers[rank].rdma_paths[peer]; ++path) {
      if (path == 0) neighbours_[peer] = &all_.emplace_back(peer);
      all_.back().links.emplace_back(region, board_, peers[peer].paths[path], rank, peer, path, size);
    }
  }
  for (const int peer : Ranks{tunnelled_}) {
    tunnels_[peer] = std::make_unique<Tunnel>(region, rank, peer);
    peers[peer].tunnelled.carrier = tunnels_[peer].get();
  }
}

Failover::Turn Failover::turn(Time now, bool settled) {
  turn_ = {}, is_mending_ = false;
  for (Neighbour& neighbour : all_)
    for (Link& link : neighbour.links)
      if (link.up()) link.receive([this](Letter letter) { take(std::move(letter)); });
  for (Neighbour& neighbour : all_)
    for (Link& link : neighbour.links) tend(neighbour, link, now);
  publish();

  const bool rerouted = std::exchange(must_survey_, false) && board_.survey();
  if (rerouted) post_office_.show_cut_off(tunnelled_ & ~board_.reachable());
  for (Letter& letter : post_office_.take_outgoing()) route(std::move(letter)), turn_.busy = true;
  in_use_ = turn_.busy;
  for (Neighbour& neighbour : all_) reroute(neighbour, settled);
  for (const int peer : Ranks{tunnelled_}) {
    Tunnel& tunnel = *tunnels_[peer];
    if (rerouted) tunnel.rewind();
    while (auto letter = tunnel.next(now)) route(std::move(*letter));
    in_use_ |= !tunnel.delivered();
  }
  for (Neighbour& neighbour : all_) send_mail(neighbour);
  return turn_;
}

void Failover::take(Letter letter) {
  const int from = static_cast<int>(letter.head.from);
  if (letter.head.kind == Letter::Kind::bulletin) return take_bulletin(from, letter);
  turn_.busy = true;
  if (std::cmp_not_equal(letter.head.to, rank_)) return has_relayed_ = true, route(std::move(letter));
  if (letter.head.tenant != 0) return post_office_.deliver(std::move(letter));
  if (!tunnels_[from]) fail("rank {} used a tunnel, but never had a route here", from);
  tunnels_[from]->take(letter);
}

void Failover::take_bulletin(int rank, const Letter& letter) {
  LinkState bulletin;
  if (letter.body.size() != sizeof bulletin) fail("a bulletin of rank {} is malformed", rank);
  std::memcpy(&bulletin, letter.body.data(), sizeof bulletin);
  const bool was_closed = board_.of(rank).closed;
  if (!board_.take(rank, bulletin)) return;
  must_survey_ = true;
  if (!verdict_due_ && !bulletin.loss.view().empty()) verdict_due_ = Clock::now() + kGossipSettles;
  if (was_closed || !bulletin.closed) return;
  closers_ |= only(rank);
  // A peer that is reached some other way writes its own farewell.
  if (!neighbours_[rank] && !peers_[rank].paths.empty()) return;
  std::ranges::copy(bulletin.last_sequences, region_.inbound_head().notes[rank].sequences);
  auto unless_failed = static_cast<std::uint64_t>(Farewell::none);
  shared(word_at(region_.inbound(), farewell_cell(rank)))
      .compare_exchange_strong(unless_failed, static_cast<std::uint64_t>(Farewell::closed));
}

void Failover::route(Letter letter) {
  const int to = static_cast<int>(letter.head.to);
  if (!contains(board_.reachable(), to) || letter.head.hops_left-- == 0) return;
  std::deque<Letter>& queue = neighbours_[board_.next_hop(to)]->outgoing;
  if (queue.size() < kLongestQueue) queue.push_back(std::move(letter));
}

void Failover::tend(Neighbour& neighbour, Link& link, Time now) {
  if (!link.up()) {
    is_mending_ = true;
    must_publish_ |= link.revive(now);
    if (link.up()) log_.warn("a path to rank {} is up again ({})", neighbour.rank, link.connection()->name());
    return;
  }
  const auto fault = link.fault();
  if (!fault) return;
  // Its last letters may have come just now, and say that this is only the peer's leaving.
  link.receive([this](Letter letter) { take(std::move(letter)); });
  neighbour.last_fault = fmt::format("{} ({})", *fault, link.connection()->name());
  neighbour.last_death = now;
  if (farewell_of(region_, neighbour.rank) == Farewell::none) {
    log_.warn("a path to rank {} is down: {}", neighbour.rank, neighbour.last_fault);
    link.connection()->break_off(*fault);  // so that it is counted, whichever end saw it first
  }
  for (std::size_t index = 0; Path& path : peers_[neighbour.rank].paths) {
    if (path.carrier == link.connection())
      path.carrier = nullptr, neighbour.deaths[index] = {&link, link.incarnation()};
    ++index;
  }
  link.go_down(now);
  must_publish_ = true;
}

bool Failover::has_finished(const LinkState& bulletin, int rank,
                            std::span<const std::uint64_t, kContexts> sequences) const {
  for (int context = 0; context < kContexts; ++context)
    for (const int source : Ranks{peers_of(rank, static_cast<int>(peers_.size()))})
      if (bulletin.cells[context][source] < sequences[context]) return bulletin.closed;
  return true;
}

void Failover::publish() {
  if (!must_publish_ && !closers_) return;
  LinkState next = board_.own();
  for (int context = 0; context < kContexts; ++context)
    for (std::size_t source = 0; source < peers_.size(); ++source)
      next.cells[context][source] = acquire(region_.inbound_head().stripes[context].from[source]);
  for (int path = 0; path < kMaxPaths; ++path)
    for (std::size_t source = 0; source < peers_.size(); ++source)
      next.marks[path][source] = acquire(region_.inbound_head().marks[path].from[source]);
  for (const int closer : Ranks{closers_}) {
    if (!has_finished(next, rank_, board_.of(closer).last_sequences)) continue;
    must_publish_ |= !has_finished(board_.own(), rank_, board_.of(closer).last_sequences);
    closers_ &= ~only(closer);
  }
  if (!std::exchange(must_publish_, false)) return;
  ++next.version;
  board_.own() = next;
  must_survey_ = true;
}

void Failover::reroute(Neighbour& neighbour, bool settled) {
  std::vector<Path>& paths = peers_[neighbour.rank].paths;
  Tunnel* const tunnel = tunnels_[neighbour.rank].get();
  const auto best_carrier = [&](std::size_t index) -> Connection* {
    for (std::size_t step = 0; step < paths.size(); ++step)
      if (const Link& link = neighbour.links[(index + step) % paths.size()]; link.up()) return link.connection();
    return tunnel;
  };
  bool as_it_should_be = !paths[0].paused;
  for (std::size_t index = 0; index < paths.size(); ++index)
    as_it_should_be &= paths[index].carrier == best_carrier(index);
  in_use_ |= paths[0].carrier == tunnel;
  if (as_it_should_be) return;
  is_mending_ = true;

  bool quiet = settled;
  for (std::size_t index = 0; index < paths.size(); ++index) {
    paths[index].paused = true;
    const auto& death = neighbour.deaths[index];
    quiet &= death ? death->link->peer_has_closed(death->incarnation) : paths[index].carrier->delivered();
  }
  if (!quiet) return;

  for (std::size_t index = 0; index < paths.size(); ++index) {
    const LinkState* report =
        std::exchange(neighbour.deaths[index], std::nullopt) ? &board_.of(neighbour.rank) : nullptr;
    settle(paths[index], report);
    paths[index].lane.settle(report ? std::optional{report->marks[index][rank_]} : std::nullopt);
    paths[index].carrier = best_carrier(index), paths[index].paused = false;
  }
  turn_.resumed = true;
  if (farewell_of(region_, neighbour.rank) != Farewell::none) return;
  const auto up = std::ranges::count_if(neighbour.links, &Link::up);
  if (up == 0) {
    log_.warn("rank {} is now reached through other ranks' proxies", neighbour.rank);
  } else {
    log_.warn("rank {} is now reached over {} of its {} paths", neighbour.rank, up, paths.size());
  }
}

/// Takes a path's branches back to what has arrived: all of it, unless there is a `report` on a dead carrier.
void Failover::settle(const Path& path, const LinkState* report) {
  for (std::size_t source = 0; source < peers_.size(); ++source) {
    for (int context = 0; context < kContexts; ++context) {
      for (Subtree& branch : peers_[source].branches[context]) {
        if (branch.path != &path) continue;
        // The peer may have given that carrier up before this rank moved onto it, and so report too little.
        const std::uint64_t arrived = report ? std::max(report->cells[context][source], branch.delivered) : branch.sent;
        if (branch.sent - arrived > 2)
          fail("rank {} reports signal {} where {} was sent", branch.ranks[0], arrived, branch.sent);
        branch.sent = branch.delivered = arrived;
      }
    }
  }
}

void Failover::send_mail(Neighbour& neighbour) {
  for (Link& link : neighbour.links)
    if (link.up()) link.gossip();
  // All on one path, which keeps them in order.
  const auto link = std::ranges::find_if(neighbour.links, &Link::up);
  if (link == neighbour.links.end()) return neighbour.outgoing.clear();
  for (; !neighbour.outgoing.empty() && link->has_room(); neighbour.outgoing.pop_front())
    link->send(neighbour.outgoing.front());
}

RankSet Failover::lost(Time now) const {
  RankSet lost = 0;
  for (const Neighbour& neighbour : all_) {
    if (std::ranges::any_of(neighbour.links, &Link::up) || farewell_of(region_, neighbour.rank) != Farewell::none)
      continue;
    const bool unanswered = std::ranges::any_of(
        neighbour.deaths, [](const auto& death) { return death && !death->link->peer_has_closed(death->incarnation); });
    if (!contains(board_.reachable(), neighbour.rank) || (unanswered && now - neighbour.last_death > kAnswerWithin))
      lost |= only(neighbour.rank);
  }
  return lost;
}

RankSet Failover::cut_off() const {
  RankSet ranks = 0;
  for (const int peer : Ranks{tunnelled_ & ~board_.reachable()})
    if (farewell_of(region_, peer) == Farewell::none) ranks |= only(peer);
  return ranks;
}

void Failover::report_loss(RankSet lost, Time now) {
  if (!lost || verdict_due_) return;
  const int peer = *Ranks{lost};
  const std::string_view cause = neighbours_[peer] ? std::string_view{neighbours_[peer]->last_fault} : kNoRoute;
  board_.own().loss = decltype(LinkState::loss){loss_of(peer, rank_, cause)};
  verdict_due_ = now + kGossipSettles;
  must_publish_ = true;
}

std::optional<std::string> Failover::verdict(Time now) const {
  if (!verdict_due_ || now < *verdict_due_) return std::nullopt;
  for (int rank = 0; std::cmp_less(rank, peers_.size()); ++rank)
    if (const std::string_view loss = board_.of(rank).loss.view(); !loss.empty()) return std::string{loss};
  return std::nullopt;
}

void Failover::close(std::span<const std::uint64_t, kContexts> last_sequences) {
  std::ranges::copy(last_sequences, board_.own().last_sequences);
  board_.own().closed = 1;
  must_publish_ = true;
}

RankSet Failover::finished(std::span<const std::uint64_t, kContexts> sequences) const {
  RankSet ranks = 0;
  for (int rank = 0; std::cmp_less(rank, peers_.size()); ++rank)
    if (has_finished(board_.of(rank), rank, sequences)) ranks |= only(rank);
  return ranks;
}

bool Failover::all_have_finished() const {
  return !must_publish_ && !(board_.reachable() & ~finished(board_.of(rank_).last_sequences));
}

RankSet Failover::dependants() const {
  if (all_.size() < 2) return 0;
  RankSet open = 0;
  for (const int rank : Ranks{board_.reachable()}) open |= board_.of(rank).closed ? 0 : only(rank);
  RankSet ranks = 0;
  for (const int rank : Ranks{open}) ranks |= peers_[rank].relayed_to & open;
  return ranks;
}

void Failover::give_up() {
  for (Neighbour& neighbour : all_)
    for (Link& link : neighbour.links) link.give_up();
}

bool Failover::leave() {
  bool done = true;
  for (Neighbour& neighbour : all_)
    for (Link& link : neighbour.links) done &= link.leave();
  return done;
}

}  // namespace tutti::detail
