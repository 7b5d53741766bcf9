#include "lib/network/link.hpp"

#include <algorithm>

#include "lib/base/fork.hpp"
#include "lib/base/signals.hpp"
#include "lib/base/socket.hpp"
#include "tutti/error.hpp"

namespace tutti::detail {
namespace {

using Phase = Stage::Phase;

/// The proxy's turns may be taken by a thread of the engine's.
template <class Work>
std::future<void> in_background(Work work) {
  return without_signals([&] { return std::async(std::launch::async, std::move(work)); });
}

/// Between attempts, which on a dead cable take up to three seconds more.
constexpr auto kRest = 250ms;

static_assert(sizeof(LinkState) <= Letter::kLongestBody);

bool is_done(const std::future<void>& task) { return task.wait_for(0s) == std::future_status::ready; }

}  // namespace

Link::Link(const Region& region, LinkStateTable& board, Path& path, int rank, int peer, int index, int size)
    : region_(region),
      board_(board),
      path_(path),
      rank_(rank),
      peer_(peer),
      index_(index),
      size_(size),
      mailbox_(region, rank, peer, index, size) {}

std::optional<std::string> Link::fault() const {
  if (connection()->broken()) return connection()->fault();
  if (peer_has_closed(incarnation())) return "writes get no answer at its other end";
  if (mailbox_.peer_has_left()) return "its other end has closed";
  return std::nullopt;
}

void Link::go_down(Time now) {
  discard(std::move(path_.connection));
  path_.traffic->down = true;
  start_over(now);
}

/// Nothing lands on a connection that is shut. Destroying it can wait seconds for packets that are stuck in the kernel.
void Link::discard(std::unique_ptr<Connection> connection) {
  std::erase_if(discarding_, is_done);
  if (connection && connection->shut())
    discarding_.push_back(in_background([doomed = std::move(connection)]() mutable { doomed.reset(); }));
}

void Link::start_over(Time now) {
  discard(std::move(next_));
  mailbox_.reset();
  versions_sent_ = {};
  probed_ = false;
  rest_until_ = now + kRest;
  own() = {{std::max(incarnation() + 1, theirs().stage.incarnation), Phase::closed}, {}};
}

bool Link::revive(Time now) {
  if (now < rest_until_ || (step_.valid() && !is_done(step_)) || board_.of(peer_).closed) return false;
  Phase& phase = own().stage.phase;
  if (step_.valid()) {
    try {
      step_.get();
    } catch (const Error&) {
      return start_over(now), true;  // the device may come back
    }
    own().address = next_->address();
    if (!next_->broken()) return phase = phase == Phase::closed ? Phase::offered : Phase::connected, true;
  }
  if ((next_ && next_->broken()) || peer_has_closed(incarnation())) return start_over(now), true;
  // A letter shows that the peer has the path up, even if no other is left to bring its bulletin.
  const bool heard_on_it = phase == Phase::proved && mailbox_.has_letters();
  if (theirs().stage < own().stage && !heard_on_it) return false;

  // The first two steps are on a thread: a queue pair costs milliseconds, and an address that does not answer a second.
  if (phase == Phase::closed) {
    step_ = in_background([this] { next_ = path_.nic->open(region_, rank_); });
  } else if (phase == Phase::offered) {
    step_ = in_background([this, address = theirs().address] {
      next_->connect(path_.config, address);
      keep_mappings_from_children(kVerbsFolder);
    });
  } else if (phase == Phase::connected) {
    if (!std::exchange(probed_, true)) mailbox_.probe(*next_);
    next_->progress();
    if (next_->delivered()) return phase = Phase::proved, true;
  } else {
    path_.adopt(std::move(next_));
  }
  return false;
}

void Link::give_up() {
  if (!step_.valid()) discard(std::move(next_));
}

bool Link::gossip() {
  for (int rank = 0; rank < size_; ++rank) {
    const LinkState& bulletin = board_.of(rank);
    if (rank == peer_ || bulletin.version == versions_sent_[rank]) continue;
    if (!has_room()) return false;
    const std::span bytes = bytes_of(bulletin);
    send({{Letter::Kind::bulletin, static_cast<std::uint32_t>(rank), static_cast<std::uint32_t>(peer_)},
          {bytes.begin(), bytes.end()}});
    versions_sent_[rank] = bulletin.version;
  }
  return true;
}

bool Link::leave() {
  if (!up() || connection()->broken() || mailbox_.peer_has_left()) return true;
  if (!left_) receive([](const Letter&) {});  // the peer may need the room to finish its own gossip
  if (!left_ && gossip()) mailbox_.leave(*connection()), left_ = true;
  connection()->progress();
  return left_ && connection()->delivered();
}

}  // namespace tutti::detail
