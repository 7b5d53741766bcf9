#include "lib/network/link.hpp"

#include <algorithm>

#include "lib/base/fork.hpp"
#include "lib/base/ranks.hpp"
#include "lib/base/threads.hpp"

namespace tutti::detail {
namespace {

using Step = LinkPhase::Step;

/// A thread of the engine's may be polling in the proxy's place.
template <class Work>
std::future<void> in_background(Work work) {
  return starting_thread([&] { return std::async(std::launch::async, std::move(work)); });
}

/// Between attempts, which on a dead cable take up to three seconds more.
constexpr auto kRest = 250ms;
/// More than a relay needs to find its next link dead, since it keeps the room of what it has posted there until then.
constexpr int kChecksUntilFrozen = 12;

static_assert(sizeof(LinkState) <= Packet::kLongestBody);

bool is_done(const std::future<void>& task) { return task.wait_for(0s) == std::future_status::ready; }

}  // namespace

Link::Link(VerifiedConnection first, RegisteredMemory& control, LinkStateTable& states, int node, int peer, int index)
    : control_(control),
      states_(states),
      node_(node),
      peer_(peer),
      index_(index),
      nic_(first.nic),
      config_(first.config),
      connection_(std::move(first.connection)),
      name_(connection_->name()),
      mailbox_(control, states, node, peer, index) {}

std::optional<std::string> Link::fault() const {
  if (connection_->broken()) return connection_->fault();
  if (peer_has_moved_on()) return "writes get no answer at its other end";
  return std::nullopt;
}

void Link::go_down(Time now) {
  discard(std::move(connection_));
  ++counters_->errors, counters_->down = true;
  start_over(now);
}

void Link::abandon() {
  if (connection_ && connection_->shut()) abandoned_ = std::move(connection_);
  connection_ = nullptr;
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
  has_probed_ = false;
  rest_until_ = now + kRest;
  const std::uint32_t next_epoch = std::max(epoch() + 1, theirs().phase.epoch);
  change_own() = {{next_epoch, Step::closed}};
}

void Link::offer() {
  change_own() = {
      {epoch(), Step::offered}, next_->address(), nic_->has_reopened(), control_.keys().by_port[config_.port_index]};
}

void Link::reconnect(Time now) {
  if (is_fixed() || now < rest_until_ || mailbox_.is_lent() || (step_.valid() && !is_done(step_))) return;
  const LinkPhase phase = own().phase;
  if (step_.valid()) {
    try {
      step_.get();
    } catch (const Error&) {
      return start_over(now);  // the device may come back
    }
    if (!next_->broken()) return phase.step == Step::closed ? offer() : void(change_own().phase.step = Step::connected);
  }
  if (phase.step == Step::verified) next_->progress();  // a socket lands nothing by itself
  if ((next_ && next_->broken()) || peer_has_moved_on()) return start_over(now);
  // A packet shows that the peer has the link up, even if no other is left to bring its link state.
  const bool has_heard_on_it = phase.step == Step::verified && mailbox_.has_packets();
  if (theirs().phase < phase && !has_heard_on_it) return;

  // The first two steps are on a thread: a queue pair costs milliseconds, and an address that does not answer a second.
  if (phase.step == Step::closed) {
    step_ = in_background([this] { next_ = nic_->open(); });
  } else if (phase.step == Step::offered) {
    if (theirs().has_new_keys)
      control_.set_key_of(peer_, config_.peer_port_index, theirs().control_key), keys_due_ = epoch();
    step_ = in_background([this, address = theirs().address] {
      next_->connect(config_, address);
      keep_mappings_from_children(kVerbsFolder);
    });
  } else if (phase.step == Step::connected) {
    if (!std::exchange(has_probed_, true)) mailbox_.probe(*next_);
    next_->progress();
    if (next_->delivered()) change_own().phase.step = Step::verified;
  } else {
    connection_ = std::move(next_), counters_->down = false;
  }
}

/// A dead process's queue pairs are gone, while a frozen one's NIC still acknowledges.
void Link::check_liveness() {
  if (!is_up()) return;
  connection_->check_liveness();
  const std::uint64_t before = std::exchange(last_read_by_peer_, mailbox_.bytes_read_by_peer());
  checks_unread_ = mailbox_.is_unread() && last_read_by_peer_ == before ? checks_unread_ + 1 : 0;
  if (!is_fixed() && connection_->delivered()) connection_->post({&control_, {}, 0, heartbeat_cell(node_), 1});
}

bool Link::is_peer_frozen() const { return is_up() && !is_fixed() && checks_unread_ >= kChecksUntilFrozen; }

bool Link::try_send(const Packet& packet, Link* from) {
  if (mailbox_.room() < packet.bytes()) return false;
  // Only a NIC finishes a put whatever the peer's process does.
  if (!from || !is_rdma() || packet.head.kind != Packet::Kind::put) return mailbox_.send(*connection_, packet), true;
  mailbox_.forward(*connection_, from->mailbox_, [this, epoch = epoch(), put = connection_->posted()] {
    return !is_up() || this->epoch() != epoch || connection_->finished() > put;
  });
  return true;
}

/// Nodes that are no neighbours must hear of each other through a third. Fixed links have none of those.
RankSet Link::unsent_states() const {
  RankSet nodes = 0;
  for (const int node : Ranks{is_fixed() ? only(node_) : peers_of(peer_, states_.size())})
    nodes |= states_.of(node).version != versions_sent_[node] ? only(node) : 0;
  return nodes;
}

void Link::gossip() {
  for (const int source : Ranks{unsent_states()}) {
    const LinkState& state = states_.of(source);
    const Packet::Head head{Packet::Kind::link_state, static_cast<std::uint32_t>(source),
                            static_cast<std::uint32_t>(peer_)};
    if (try_send({head, bytes_of(state)})) versions_sent_[source] = state.version;
  }
}

}  // namespace tutti::detail
