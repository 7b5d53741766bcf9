#include "lib/network/proxy.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

using Kind = ControlMessage::Kind;
using Inline = Attachment::Inline;

/// A GPU's store cannot wake a thread. So the proxy spins for longer than any gap within a forward pass, and then
/// sleeps for just under the millisecond in which it must answer.
constexpr auto kStayHot = 100ms;
constexpr auto kIdleSleep = 800us;
/// While it spins, and no packet waits. A command that comes during that work has to wait for it.
constexpr auto kPollControlEvery = 50us;
constexpr auto kWatchEvery = 5ms;
/// A quiet communicator is watched only in case it has work that rang no doorbell. The period grows with their number,
/// so that the cost does not.
constexpr auto kWatchQuietEvery = 100ms;
constexpr auto kCheckLivenessEvery = 250ms;
/// Between looks at the clock and at the control channel, and between offers of the core to whoever else wants it.
constexpr unsigned kPollsInARow = 32;
/// How long a node that leaves tries to say so.
constexpr Seconds kLeaveLimit = 1s;

}  // namespace

Proxy::Proxy(Connections connections, int node, Seconds reconnect_timeout, Log log)
    : connections_(std::move(connections)),
      own_log_(std::move(log)),
      log_(own_log_),
      states_(connections_.topology.cabling.paths, node, static_cast<int>(connections_.to.size())),
      control_(connections_, states_, node, [this](int from, const ControlMessage& message) { take(from, message); }),
      failover_(control_, states_, *connections_.memories, node, log_),
      membership_(control_, states_, node, reconnect_timeout),
      has_remote_peers_(connections_.topology.nodes[node].remote != 0) {
  control_.add_doorbells(doorbells_);
  doorbells_.add(Health::failures);
}

std::shared_ptr<Attachment> Proxy::attach(Attachment::Identity identity, std::shared_ptr<Health> health, Log log) {
  std::size_t bell = 0;
  const auto has_it = [&](const auto& each) { return each->doorbell_offset() == bell * sizeof(std::uint64_t); };
  while (bell < attachments_.size() && (bell >= Doorbells::kBells || std::ranges::any_of(attachments_, has_it))) ++bell;
  const Attachment::Services services{
      control_, states_, failover_, membership_, *connections_.memories, doorbells_.bell(bell)};
  return attachments_.emplace_back(
      std::make_shared<Attachment>(std::move(identity), std::move(health), std::move(log), services));
}

template <class Work>
// NOLINTNEXTLINE(bugprone-exception-escape): the format is checked when it is compiled
bool Proxy::guarded(Work work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    for (const auto& attachment : attachments_) {
      std::array<char, kCauseBytes> cause{};  // the error may be a lack of memory
      fmt::format_to_n(cause.data(), cause.size() - 1, "the proxy of rank {} failed: {}", attachment->rank(),
                       error.what());
      attachment->health().fail(cause.data());
    }
    leave(kLeaveLimit);
    return false;
  }
}

Proxy::Pace Proxy::run_once(Time now) noexcept {
  if (now >= hot_until_ && !has_work(now)) return {false, false};
  const auto is_hot = [&] {
    return now < hot_until_ ||
           std::ranges::any_of(attachments_, [&](const auto& each) { return now < each->hot_until; });
  };
  const unsigned polls = is_hot() ? kPollsInARow : 1;
  const bool is_control_due = now >= next_control_ || control_.has_packets() || !control_.is_at_rest();
  const bool has_cut = states_.cut() != Graph{};  // which collectives cross in packets
  bool is_busy = false;
  const bool has_moved_data = guarded([&] {
    bool moved = false;
    for (unsigned poll = 0; poll < polls; ++poll) {
      for (const auto& each : attachments_)
        if (each->is_active() && each->poll()) each->hot_until = now + kStayHot, is_busy = true;
      moved |= poll_connections();
      if ((poll == 0 && is_control_due) || is_tunnelling_ || (has_cut && control_.has_packets()))
        moved |= poll_control(now);
    }
    return moved;
  });
  if (has_moved_data) hot_until_ = now + kStayHot;
  // A caller that polls by itself needs no second thread to spin beside it.
  for (const auto& each : attachments_) {
    if (each->inline_progress.load(std::memory_order_relaxed) == Inline::none) continue;
    const bool has_given_up =
        each->inline_progress.exchange(Inline::none, std::memory_order_relaxed) == Inline::given_up;
    each->hot_until = hot_until_ = has_given_up ? now + kStayHot : Time::min();
  }
  if (leave_by_) guarded([&] { return advance_leaving(now), false; });
  return {is_hot(), is_busy || has_moved_data};
}

/// System calls are most of what a wake-up costs, and what arrives unawaited can lie until the next watch.
bool Proxy::has_work(Time now) {
  if (doorbells_.have_rung()) return attend_until_ = now + kStayHot, wake_attachments(now), true;
  return has_active_ || now >= next_watch_ || leave_by_ || !control_.is_at_rest() || !failover_.is_at_rest();
}

void Proxy::wake_attachments(Time now) {
  has_active_ = false;
  for (const auto& each : attachments_) has_active_ |= each->wake(now);
}

void Proxy::poll_all(Time now) noexcept {
  attend_until_ = now + kStayHot;
  guarded([&] {
    for (const auto& each : attachments_)
      if (each->poll()) each->hot_until = now + kStayHot;
    if (poll_connections() | static_cast<int>(poll_control(now))) hot_until_ = now + kStayHot;
    return false;
  });
}

bool Proxy::poll_for(Attachment& attachment) noexcept {
  return guarded([&] {
    bool busy = attachment.poll();
    busy |= poll_connections();
    if (++inline_polls_ % kPollsInARow == 0 || is_tunnelling_ || control_.is_backed_up())
      busy |= poll_control(Clock::now());
    return busy;
  });
}

bool Proxy::poll_connections() {
  const bool moved = control_.progress();
  failover_.retire_puts();
  return moved;
}

bool Proxy::poll_control(Time now) {
  const bool watches = now >= next_watch_;
  const bool checks_liveness = now >= next_liveness_check_;
  next_control_ = now + kPollControlEvery;
  if (watches) next_watch_ = now + kWatchEvery;
  if (checks_liveness) next_liveness_check_ = now + kCheckLivenessEvery;
  if (checks_liveness) control_.check_liveness();
  if (checks_liveness || (watches && !failover_.is_at_rest())) control_.receive_out_of_band();

  if (control_.has_packets()) attend_until_ = now + kStayHot;
  const bool has_moved_data = control_.receive();
  failover_.poll_links(now, membership_.gone());
  if (states_.update_routes()) control_.rewind();
  abandon(membership_.update(now));
  failover_.recover(membership_.gone());
  const bool watches_quiet = watches && now >= next_quiet_watch_;
  if (watches_quiet)
    next_quiet_watch_ = now + std::min(kWatchQuietEvery * std::ssize(attachments_), Monitor::kLongestPause);
  if (doorbells_.have_rung() || has_active_ || now < attend_until_ || watches_quiet) {
    for (const auto& each : attachments_)
      if (watches_quiet || (watches && each->is_active())) each->watch(now);
    wake_attachments(now);
    advance_attachments(now);
  }
  control_.transmit(now);
  is_tunnelling_ = has_moved_data || control_.is_backed_up();
  return has_moved_data;
}

void Proxy::advance_attachments(Time now) {
  RankSet partners = 0;
  const Attachment* oldest_open = nullptr;
  for (const auto& each : attachments_) {
    each->advance(now);
    partners |= each->partners();
    if (!oldest_open && each->is_open()) oldest_open = each.get();
  }
  if (std::exchange(log_owner_, oldest_open) != oldest_open) log_ = oldest_open ? oldest_open->log() : own_log_;
  std::erase_if(attachments_, [](const auto& each) { return each->is_released(); });
  // A message that is on its way needs the relays too.
  for (int node = 0; node < states_.size(); ++node)
    partners |= control_.tunnel(node).delivered() ? 0 : only(node) & states_.own().partners;
  if (partners != states_.own().partners) states_.change_own().partners = partners;
}

void Proxy::take(int node, const ControlMessage& message) {
  const auto is_subject = [&](const auto& each) { return each->identity().id == message.subject; };
  switch (message.kind) {
    case Kind::ping:
      return;
    case Kind::query:
    case Kind::answer:
    case Kind::keys:
      return failover_.take(node, message);
    case Kind::contribution:
    case Kind::gave_up:
      return contributions_[{message.subject, node}].push_back({message.kind == Kind::gave_up, copy_of(message.body)});
    case Kind::failed:
    case Kind::closed:
    case Kind::released:
    case Kind::reroute:
    case Kind::rerouted:
      if (const auto found = std::ranges::find_if(attachments_, is_subject); found != attachments_.end())
        return (*found)->take(node, message);
      if (message.kind == Kind::closed) control_.send(node, {Kind::released, message.subject});
      return;
  }
  fail("rank {} sent a message of an unknown kind", node);
}

std::optional<Proxy::Contribution> Proxy::take_contribution(std::uint64_t meeting, int node) {
  const auto found = contributions_.find({meeting, node});
  if (found == contributions_.end()) return std::nullopt;
  Contribution first = std::move(found->second.front());
  found->second.pop_front();
  if (found->second.empty()) contributions_.erase(found);
  return first;
}

void Proxy::abandon(RankSet nodes) {
  for (const int node : Ranks{nodes}) failover_.abandon(node), control_.abandon(node);
}

Clock::duration Proxy::idle_sleep() const {
  return has_remote_peers_ || serves_windows() || leave_by_ ? Clock::duration{kIdleSleep} : kWatchEvery;
}

bool Proxy::serves_windows() const {
  return std::ranges::any_of(attachments_,
                             [](const auto& each) { return each->serves_windows() && !each->health().failed(); });
}

void Proxy::leave(Seconds patience) {
  if (!leave_by_) leave_by_ = deadline_after(patience), leave_patience_ = patience;
}

void Proxy::advance_leaving(Time now) {
  if (has_left_ || (now < leave_by_ && !control_.has_delivered(now, leave_patience_))) return;
  if (states_.own().has_left) return has_left_ = true, abandon(membership_.isolate());
  // Only now, since a node that hears this expects nothing more.
  states_.change_own().has_left = 1;
  leave_by_ = deadline_after(kLeaveLimit, now);
  control_.transmit(now);
}

}  // namespace tutti::detail
