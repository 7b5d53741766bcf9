// How an attachment ends: by a failure, by closing, or by both.

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "lib/base/ranks.hpp"
#include "lib/network/attachment.hpp"

namespace tutti::detail {
namespace {

using Kind = ControlMessage::Kind;

/// How long a process that a failure ends first tries to tell its peers why, and how long a call must be held up for
/// `exit_in_call`.
constexpr Seconds kExitDelay = 1s;

struct Closed {
  FinalCounts counts;
  std::uint64_t releases;  // whether the sender has also stopped writing to the receiver
};

}  // namespace

void Attachment::send(int peer, Kind kind, std::span<const std::byte> body) const {
  services_.control.send(node_of(peer), {kind, identity_.id, body});
}

void Attachment::take(int node, const ControlMessage& message) {
  const RankSet sender = ranks_of(only(node));
  if (!sender) fail("rank {} spoke of a communicator that it is not in", node);
  if (message.kind == Kind::released) {
    released_by_ |= sender;
  } else if (message.kind == Kind::closed) {
    take_closed(*Ranks{sender}, message.body);
  } else if (message.kind != Kind::failed) {
    for (const auto& protocol : protocols_) protocol->take(*Ranks{sender}, message);
  } else if (phase_ == Phase::open) {
    health_->fail(text_in(message.body));
  } else {
    health_->abort(text_in(message.body));  // this rank has made all its calls
  }
}

void Attachment::take_closed(int peer, std::span<const std::byte> body) {
  const auto [counts, releases] = take_value<Closed>(body);
  closed_ |= only(peer), health_->closed_peers = closed_, final_counts_[peer] = counts;
  if (releases) released_by_ |= only(peer);
  if (phase_ == Phase::closed && monitor_ && !health_->failed()) monitor_->report_unread(peer, counts);
}

void Attachment::advance(Time now) {
  check_members(now);
  if (health_->failed() && !failed_at_) broadcast_error(now);
  if (health_->must_exit()) exit_if_due(now);
  if (closed_ & ~released_) release_peers();
  if (phase_ != Phase::closed) return avoid_cuts();
  announce_closing();
  if (!unsettled() && !busy_flows() && !health_->must_exit()) release();
}

void Attachment::check_members(Time now) {
  const Membership& membership = services_.membership;
  // Nothing more is needed of a peer that has closed, unless it has lent its windows.
  const RankSet needed = serves_windows() ? peers() : peers() & ~closed_;
  gone_ = ranks_of(membership.gone()), health_->gone_peers = gone_;
  if (health_->failed() || phase_ == Phase::closed) return;
  if (const RankSet lost = gone_ & needed ? gone_ & needed & missed() : 0) {
    const auto [witness, node, cause] = membership.explain(node_of(*Ranks{lost}), nodes_of(needed));
    return health_->fail(loss_of(*Ranks{ranks_of(only(node))}, *Ranks{ranks_of(only(witness))}, cause));
  }

  const RankSet before = std::exchange(out_of_reach_, 0);
  for (const int peer : Ranks{needed})
    if (const std::optional since = membership.out_of_reach_since(node_of(peer)); since && now - *since >= kLateAfter)
      out_of_reach_ |= only(peer);
  if (const Seconds limit = membership.reconnect_timeout(); out_of_reach_ & ~before)
    log_.warn("no path has led to {} for {} s. Still trying, {}", name_ranks(out_of_reach_ & ~before),
              kLateAfter.count(), limit == 0s ? "with no limit" : fmt::format("for up to {:.3g} s", limit.count()));
}

/// The peers whose going would fail this rank.
RankSet Attachment::missed() const {
  if (phase_ == Phase::draining) return undelivered();
  if (serves_windows() || (monitor_ && monitor_->is_waiting())) return peers();
  // One that has left in good order had closed, though an outage may have kept that news from this rank.
  return peers() & ~ranks_of(services_.membership.left_in_order());
}

/// Each rank that hears it does the same, since this one's process may end before all have heard.
void Attachment::broadcast_error(Time now) {
  failed_at_ = last_free_ = now;
  shut_flows(peers());
  if (monitor_) monitor_->show(now);
  if (health_->must_log() && !health_->defers_exit()) log_.error(health_->cause());
  for (const int peer : Ranks{peers() & ~closed_}) send(peer, Kind::failed, std::as_bytes(std::span{health_->cause()}));
}

void Attachment::exit_if_due(Time now) {
  if (health_->defers_exit()) {
    // A peer may just have ended its work and its process, or all ranks may be aborting.
    if (!monitor_ || !monitor_->is_stuck()) last_free_ = now;
    if (now - last_free_ < kExitDelay) return;
    log_.error(health_->cause());
  } else if (now < deadline_after(kExitDelay, failed_at_.value_or(now)) &&
             !services_.control.has_delivered(now, kExitDelay)) {
    return;
  }
  log_.flush();
  std::_Exit(EXIT_FAILURE);
}

void Attachment::release_peers() {
  if (loan_ != Loan::nothing && phase_ != Phase::closed) return;
  shut_flows(closed_);
  for (const int peer : Ranks{closed_ & ~released_ & ~busy_flows()}) {
    // Until this rank has its last call, a link may die and the way round lead through that peer.
    if (phase_ == Phase::open && !health_->failed() && monitor_ && !monitor_->has_caught_up_with(final_counts_[peer]))
      continue;
    send(peer, Kind::released);
    released_ |= only(peer);
  }
}

void Attachment::close() {
  if (std::exchange(phase_, Phase::closed) == Phase::closed) return;
  if (loan_ == Loan::nothing) shut_flows(peers());
  for (const int peer : Ranks{monitor_ && !health_->failed() ? closed_ : 0})
    monitor_->report_unread(peer, final_counts_[peer]);
}

void Attachment::announce_closing() {
  const bool lends = loan_ != Loan::nothing;
  for (const int peer : Ranks{peers() & ~told_ & ~released_by_ & ~(lends ? 0 : busy_flows())}) {
    const Closed closed{monitor_ ? monitor_->final_counts(peer) : FinalCounts{}, !lends};
    send(peer, Kind::closed, bytes_of(closed));
    told_ |= only(peer);
  }
}

void Attachment::shut_flows(RankSet peers) {
  for (const auto& [peer, flow] : flows_)
    if (contains(peers & ~shut_, peer)) flow->shut();
  shut_ |= peers;
}

RankSet Attachment::busy_flows() const {
  RankSet busy = 0;
  for (const auto& [peer, flow] : flows_) busy |= flow->is_idle() ? 0 : only(peer);
  return busy;
}

RankSet Attachment::undelivered() const {
  RankSet peers = 0;
  for (const auto& protocol : protocols_) peers |= protocol->undelivered();
  for (const auto& [peer, flow] : flows_) peers |= flow->is_in_send_buffer() ? only(peer) : 0;
  return peers & ~(serves_windows() ? shut_ : closed_);
}

RankSet Attachment::awaited() const {
  return is_released() ? 0 : (loan_ == Loan::nothing ? peers() : closed_) & ~gone_ & (~released_by_ | busy_flows());
}

RankSet Attachment::silent_for(Seconds patience, Time now) const {
  RankSet silent = 0;
  for (const int peer : Ranks{awaited()})
    silent |= services_.control.tunnel(node_of(peer)).unanswered_for(now) >= patience ? only(peer) : 0;
  return silent;
}

/// The peers that may still write this rank's memory, or wait for it to release theirs.
RankSet Attachment::unsettled() const { return peers() & ~gone_ & (~released_by_ | (closed_ & ~released_)); }

void Attachment::release() {
  monitor_ = nullptr, protocols_.clear(), flows_.clear();
  for (const auto& memory : memories_) services_.memories.remove(memory->id());
  memories_.clear();
  is_active_ = is_lending_ = false, is_released_ = true;
}

}  // namespace tutti::detail
