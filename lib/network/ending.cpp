// How the proxy ends: by closing, or after a failure.

#include <algorithm>

#include "lib/base/ranks.hpp"
#include "lib/network/proxy.hpp"

namespace tutti::detail {
namespace {

/// How long a rank that is going tries to tell its peers so, or why it has failed.
constexpr Seconds kLastWords = 1s;

}  // namespace

template <class Done>
bool Proxy::work_until(Time deadline, Done done) {
  const Time start = Clock::now();
  for (Time now = start; now < deadline; now = Clock::now()) {
    bool busy = dispatch();
    busy |= poll_connections();
    busy |= mend(now);
    check_liveness(now);
    if (busy) continue;
    // A peer's failure is this rank's too, and must be passed on: others may hear of it no other way.
    if (const auto cause = watchdog_.failure_of_peer()) health_.abort(*cause);
    if (const auto cause = failover_.verdict(now)) health_.fail(*cause);
    if (health_.failed() || done(now)) return true;
    if (now >= next_watch_) next_watch_ = now + kWatchEvery, beacon_.show_calls(now, undelivered(), start);
    std::this_thread::sleep_for(100us);
  }
  return false;
}

RankSet Proxy::undelivered() const {
  RankSet owed = 0;
  RankSet gone = 0;
  for (int peer = 0; std::cmp_less(peer, peers_.size()); ++peer) {
    for (const Path& path : peers_[peer].paths) owed |= path.paused || !path.is_settled() ? only(peer) : 0;
    gone |= farewell_of(region_, peer) != Farewell::none ? only(peer) : 0;
  }
  // A detour may have closed before its last receipts came back.
  owed &= ~(failover_.lost(Clock::now()) & failover_.finished(taken_));
  return (owed | courier_.owed()) & ~gone;
}

void Proxy::close() {
  // A rank can finish an exchange before it has sent or relayed its part. It has by then received all that it must
  // relay, and no later exchange can finish without it, so it need not wait for the others to close.
  const auto delivered = [&](Time now) {
    // A lost peer may be alive and in want of data, so it must not hear that all is well.
    failover_.report_loss(undelivered() & (failover_.lost(now) | (courier_.owed() & failover_.cut_off())), now);
    if (const auto cause = watchdog_.broken_path(undelivered())) health_.fail(*cause);
    return !scheduler_.holds_puts() && !undelivered() && !failover_.awaits_verdict();
  };
  const Time deadline = deadline_after(watchdog_.timeout());
  if (!work_until(std::min(deadline, deadline_after(kLateAfter)), delivered)) {
    log_.warn("closing, and still waiting for {} to take its data", name_ranks(undelivered()));
    if (!work_until(deadline, delivered))
      health_.fail(fmt::format("rank {} closed before {} had taken its last data", rank_, name_ranks(undelivered())));
  }
  if (health_.failed()) return;

  Note& note = region_.outbound_head().note;
  std::ranges::copy(taken_, note.sequences);
  for (const Path* path : paths_)
    if (!path->nic) path->connection->post(closing_put(rank_, note));
  // But until they have finished, a path of theirs may die, and the detour lead through this rank.
  failover_.close(taken_);
  work_until(deadline_after(kLateAfter), [&](Time now) {
    return !scheduler_.holds_puts() && !(undelivered() & ~failover_.lost(now)) && failover_.all_have_finished();
  });
  stay_as_relay();
  for (const Time last = deadline_after(kLastWords); !health_.failed() && !failover_.leave() && Clock::now() < last;)
    std::this_thread::sleep_for(100us);
}

/// Ranks that share no cable can send, or use a split, long after the last call that this one took part in. If none
/// has yet, it stays only briefly: ranks may close their communicators in different orders.
void Proxy::stay_as_relay() {
  const auto is_needless = [&](Time) { return !failover_.dependants(); };
  const Time deadline = deadline_after(watchdog_.timeout());
  if (health_.failed() || !failover_.dependants()) return;
  if (work_until(std::min(deadline, deadline_after(kLateAfter)), is_needless) || !failover_.has_relayed()) return;
  log_.warn("closing, and still relaying for {}, which are open", name_ranks(failover_.dependants()));
  if (!work_until(deadline, is_needless)) log_.warn("no longer relaying for {}", name_ranks(failover_.dependants()));
}

/// On every path, since some may be dead. Each rank that hears it fails and does the same, so it needs no relay.
void Proxy::say_why(const std::stop_token& closing) {
  failover_.give_up();
  failover_.post_office().shut(health_.cause());
  beacon_.show_paths();
  beacon_.show_failure(health_.cause());
  Note& note = region_.outbound_head().note;
  health_.cause().copy(note.causes[0], kCauseBytes);
  for (const Peer& peer : peers_) {
    for (std::uint32_t path = 0; path < peer.paths.size(); ++path)
      if (const auto& connection = peer.paths[path].connection) connection->post(failure_put(rank_, path, note));
  }
  const auto has_heard = [&](const Peer& peer) {
    return farewell_of(region_, static_cast<int>(&peer - peers_.data())) != Farewell::none ||
           std::ranges::all_of(peer.paths, [](const Path& path) {
             return !path.connection || path.connection->broken() || path.connection->delivered();
           });
  };
  for (const Time last = deadline_after(kLastWords); poll_connections(), !std::ranges::all_of(peers_, has_heard);) {
    // A frozen peer that thaws must find either the cause or a dead connection.
    const bool overdue = Clock::now() >= last;
    if (overdue && (closing.stop_requested() || health_.must_exit())) return;
    std::this_thread::sleep_for(overdue ? kWatchEvery : 100us);
  }
}

/// A peer may just have ended its work and its process, or all ranks may be aborting.
void Proxy::await_need_to_exit(const std::stop_token& closing) {
  for (Time last_free = Clock::now(); health_.defers_exit(); std::this_thread::sleep_for(kWatchEvery)) {
    if (!watchdog_.is_stuck()) last_free = Clock::now();
    if (Clock::now() - last_free >= kLastWords) return log_.error(health_.cause());
    if (closing.stop_requested() && !watchdog_.is_stuck()) health_.abort({});
  }
}

}  // namespace tutti::detail
