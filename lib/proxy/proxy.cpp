#include "lib/proxy/proxy.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "lib/system/error.hpp"

namespace tutti::detail {
namespace {

/// A GPU's store cannot wake a thread. So the proxy spins for longer than any gap within a forward pass, and then
/// naps for just under the millisecond in which it must answer.
constexpr auto kStayHot = 100ms;
constexpr auto kNap = 800us;
constexpr auto kWatchEvery = 5ms;
constexpr auto kCheckLivenessEvery = 250ms;
/// Between looks at the clock, and between offers of the core to whoever else wants it.
constexpr int kTurnsInARow = 32;
/// How long a failed rank tries to tell its peers why.
constexpr Seconds kLastWords = 1s;

/// The engine's signal handlers must run on the engine's threads.
void block_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

}  // namespace

Proxy::Proxy(const Region& region, std::span<const Peer> peers, Health& health, const Options& options, const Log& log,
             std::uint64_t first_sequence)
    : region_(region),
      peers_(peers),
      health_(health),
      rank_(options.rank),
      timeout_(options.timeout),
      on_failure_(options.on_failure),
      log_(log),
      watchdog_(region, peers, options.rank, options.timeout, log) {
  next_.fill(first_sequence + 1);
  for (std::size_t peer = 0; peer < peers.size(); ++peer) {
    if (!peers[peer].paths.empty() && peers[peer].mapped.empty()) proxied_ |= 1U << peer;
    for (const auto& path : peers[peer].paths) connections_.push_back(path.get());
  }
  thread_ = std::jthread{[this](const std::stop_token& closing) { run(closing); }};
}

void Proxy::run(const std::stop_token& closing) {
  block_signals();
  pthread_setname_np(pthread_self(), "tutti-proxy");
  try {
    serve(closing);
    // A rank can finish an exchange before its own half has been sent.
    while (!health_.failed() && dispatch()) {
    }
    if (const RankSet owed = health_.failed() ? 0 : drain(deadline_after(timeout_), true))
      fail_with(fmt::format("rank {} closed before {} had taken its last data", rank_, name_ranks(owed)));
  } catch (const std::exception& error) {
    fail_with(fmt::format("the proxy of rank {} failed: {}", rank_, error.what()));
  }
  say_farewell(health_.failed() ? Farewell::failed : Farewell::closed);
  if (must_exit_) std::_Exit(EXIT_FAILURE);
  health_.record("the communicator was closed");
  health_.release_kernels();
}

void Proxy::serve(const std::stop_token& closing) {
  Time hot_until = Time::min();
  for (Time now = Clock::now(); !closing.stop_requested() && !health_.failed(); now = Clock::now()) {
    const bool hot = now < hot_until;
    bool busy = false;
    for (int turn = 0; turn < (hot ? kTurnsInARow : 1); ++turn) {
      busy |= dispatch();
      // System calls are most of what a nap costs, and what arrives unawaited can lie until the next watch.
      if (hot || watchdog_.waiting() || now >= next_watch_) busy |= progress();
    }
    if (busy) hot_until = now + kStayHot;
    if (now >= next_watch_) watch(now);
    if (!busy && hot) std::this_thread::yield();
    if (!busy && !hot) std::this_thread::sleep_for(proxied_ ? kNap : kWatchEvery);
  }
}

bool Proxy::dispatch() {
  bool busy = false;
  for (int context = 0; context < kContexts; ++context) {
    Command& command = region_.outbound_head().queues[context][next_[context] & 1];
    // Acquire: on Arm the other fields could otherwise be read before the sequence that guards them.
    if (shared(command.sequence).load(std::memory_order_acquire) != next_[context]) continue;
    execute(context, command, next_[context]++);
    busy = true;
  }
  return busy;
}

void Proxy::execute(int context, const Command& command, std::uint64_t sequence) {
  const auto [ignored, call_bytes, peers, source, stride, target, bytes] = command;
  const int size = static_cast<int>(peers_.size());
  const std::uint64_t last_source = source + std::uint64_t{stride} * (size - 1);
  if ((peers & ~proxied_) || std::max<std::uint64_t>(last_source, target) + bytes > region_.outbound().size())
    fail("context {} gave a command that lies outside the region", context);
  // Each rank starts with its next neighbour, so that first puts do not all meet at one receiver.
  for (int step = 1; step < size; ++step) {
    const int peer = (rank_ + step) % size;
    if (!contains(peers, peer)) continue;
    const auto& paths = peers_[peer].paths;
    paths[static_cast<std::size_t>(context + step) % paths.size()]->post(
        {region_.outbound().subspan(source + stride * peer, bytes), target, signal_cell(context, rank_), sequence});
  }
}

bool Proxy::progress() {
  bool busy = false;
  for (Connection* connection : connections_) busy |= connection->progress();
  return busy;
}

void Proxy::check_liveness(Time now) {
  if (now < next_liveness_check_) return;
  next_liveness_check_ = now + kCheckLivenessEvery;
  for (Connection* connection : connections_) connection->check_liveness();
}

void Proxy::watch(Time now) {
  next_watch_ = now + kWatchEvery;
  check_liveness(now);
  if (const auto cause = watchdog_.inspect(now)) fail_with(*cause);
}

void Proxy::fail_with(std::string_view cause) {
  if (!health_.record(cause)) return;
  // Kernels that stay put hold back their streams, so nobody can use their output before the exit.
  must_exit_ = on_failure_ == OnFailure::exit;
  if (!must_exit_) health_.release_kernels();
  log_.error(cause);
}

void Proxy::say_farewell(Farewell farewell) {
  std::span<const std::byte> note;
  if (farewell == Farewell::failed) {
    Note& mine = region_.outbound_head().note;
    health_.cause().copy(mine.text, sizeof mine.text);
    note = std::as_bytes(std::span{mine.text});
  }
  // On every path, since some may be dead.
  for (Connection* connection : connections_)
    connection->post({note, note_place(rank_), farewell_cell(rank_), static_cast<std::uint64_t>(farewell)});
  drain(deadline_after(farewell == Farewell::failed ? kLastWords : kLateAfter), false);
}

RankSet Proxy::undelivered() const {
  RankSet owed = 0;
  for (int peer = 0; std::cmp_less(peer, peers_.size()); ++peer)
    for (const auto& path : peers_[peer].paths)
      if (farewell_of(region_, peer) == Farewell::none && !path->broken() && !path->delivered()) owed |= 1U << peer;
  return owed;
}

RankSet Proxy::drain(Time deadline, bool warn) {
  Time warn_at = warn ? deadline_after(kLateAfter) : Time::max();
  for (;; std::this_thread::sleep_for(100us)) {
    progress();
    const RankSet owed = undelivered();
    const Time now = Clock::now();
    if (!owed || now >= deadline) return owed;
    if (now >= warn_at)
      log_.warn("closing, and still waiting for {} to take its data", name_ranks(owed)), warn_at = Time::max();
    check_liveness(now);
  }
}

}  // namespace tutti::detail
