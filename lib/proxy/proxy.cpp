#include "lib/proxy/proxy.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "lib/proxy/cores.hpp"
#include "lib/system/ranks.hpp"
#include "lib/system/signals.hpp"
#include "tutti/device/queue.hpp"
#include "tutti/platform/host.hpp"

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
/// How long a rank that is going tries to tell its peers so, or why it has failed.
constexpr Seconds kLastWords = 1s;

}  // namespace

Proxy::Proxy(const Region& region, std::span<Peer> peers, Health& health, Beacon& beacon, const Options& options,
             const Log& log, std::uint64_t first_sequence, Rota& rota)
    : region_(region),
      peers_(peers),
      health_(health),
      beacon_(beacon),
      rota_(rota),
      rank_(options.rank),
      log_(log),
      cores_(proxy_cores(options)),
      scheduler_(peers, options),
      router_(region, peers, options.rank, scheduler_, first_sequence),
      porter_(region, peers, options.rank),
      courier_(region, peers, options.rank),
      listener_(region, options.rank, options.timeout, log),
      failover_(region, peers, options.rank, log),
      watchdog_(region, peers, failover_, courier_, options.rank, options.timeout, log) {
  taken_.fill(first_sequence);
  for (Peer& peer : peers)
    for (Path& path : peer.paths) paths_.push_back(&path);
  log.info("the proxy runs on cores {}", name_cores(cores_));
  thread_ = without_signals([this] { return std::jthread{[this](const std::stop_token& closing) { run(closing); }}; });
}

void Proxy::run(const std::stop_token& closing) {
  pthread_setname_np(pthread_self(), "tutti-proxy");
  pthread_setaffinity_np(pthread_self(), sizeof cores_, &cores_);
  std::unique_lock turn{turn_};
  try {
    serve(closing, turn);
    if (!health_.failed()) close();
  } catch (const std::exception& error) {
    fail_with(error);
  }
  if (!turn) turn.lock();
  if (health_.must_log() && !health_.defers_exit()) log_.error(health_.cause());
  if (health_.failed()) say_why(closing);
  if (health_.defers_exit()) await_need_to_exit(closing);
  if (health_.must_exit()) std::_Exit(EXIT_FAILURE);
  health_.abort("the communicator was closed");
  failover_.post_office().shut(health_.cause());
}

/// A peer may just have ended its work and its process, or all ranks may be aborting.
void Proxy::await_need_to_exit(const std::stop_token& closing) {
  for (Time last_free = Clock::now(); health_.defers_exit(); std::this_thread::sleep_for(kWatchEvery)) {
    if (!watchdog_.is_stuck()) last_free = Clock::now();
    if (Clock::now() - last_free >= kLastWords) return log_.error(health_.cause());
    if (closing.stop_requested() && !watchdog_.is_stuck()) health_.abort({});
  }
}

void Proxy::stop() {
  thread_.request_stop();
  if (thread_.joinable()) thread_.join();
}

// NOLINTNEXTLINE(bugprone-exception-escape): the format is checked when it is compiled
void Proxy::fail_with(const std::exception& error) noexcept {
  std::array<char, kCauseBytes> cause{};  // the error may be a lack of memory
  fmt::format_to_n(cause.data(), cause.size() - 1, "the proxy of rank {} failed: {}", rank_, error.what());
  health_.fail(cause.data());
}

bool Proxy::drive() noexcept {
  if (porter_.awake()) return false;  // users' kernels do not drive, and need the thread hot
  driver_.store(Driving::under_way, std::memory_order_relaxed);
  const std::unique_lock turn{turn_, std::try_to_lock};
  owes_puts_.store(!turn, std::memory_order_relaxed);
  if (!turn || health_.failed()) return false;
  try {
    bool busy = dispatch();
    busy |= progress();
    if (++turns_driven_ % kTurnsInARow == 0 || failover_.in_use() || courier_.backed_up()) busy |= mend(Clock::now());
    const auto is_backed_up = [](const Path* path) { return path->connection && path->connection->backed_up(); };
    owes_puts_.store(scheduler_.holds_puts() || courier_.backed_up() || std::ranges::any_of(paths_, is_backed_up),
                     std::memory_order_relaxed);
    return busy;
  } catch (const std::exception& error) {
    return fail_with(error), false;
  }
}

void Proxy::finish_driving() noexcept {
  // A relay's last signal may have come after its last turn.
  if (router_.relays()) drive();
  if (!owes_puts_.load(std::memory_order_relaxed) || porter_.awake()) return;
  for (const Time last = Clock::now() + kNap; owes_puts_.load(std::memory_order_relaxed) && Clock::now() < last;)
    if (!drive()) std::this_thread::yield();
  if (owes_puts_.exchange(false)) driver_ = Driving::given_up;
}

void Proxy::serve(const std::stop_token& closing, std::unique_lock<std::mutex>& turn) {
  const bool takes_commands = !peers_[rank_].branches[0].empty() || std::ranges::any_of(peers_, &Peer::copy_queue);
  const std::function<bool()> is_wanted = [&] { return look(closing); };
  while (!closing.stop_requested() && !health_.failed()) {
    const Time now = Clock::now();
    const bool busy = take_turns(now);
    const bool hot = now < hot_until_;
    turn.unlock();
    if (!hot) {
      rota_.sleep(takes_commands ? kNap : kWatchEvery, is_wanted);
    } else if (!busy) {
      std::this_thread::yield();
    }
    turn.lock();
  }
}

bool Proxy::take_turns(Time now) {
  const bool hot = now < hot_until_;
  bool busy = false;
  for (int in_a_row = 0; in_a_row < (hot ? kTurnsInARow : 1); ++in_a_row) {
    busy |= dispatch();
    // System calls are most of what a nap costs, and what arrives unawaited can lie until the next watch.
    if (hot || watchdog_.waiting() || listener_.wait() || courier_.awake() || now >= next_watch_) busy |= progress();
    if (in_a_row == 0 || failover_.in_use()) busy |= mend(now);
  }
  const Driving driver = driver_.exchange(Driving::none, std::memory_order_relaxed);
  if (busy || driver == Driving::given_up) hot_until_ = now + kStayHot;
  if (driver == Driving::under_way) hot_until_ = Time::min();
  if (now >= next_watch_) watch(now);
  return busy;
}

/// Between naps. True if the proxy's own thread is wanted.
bool Proxy::look(const std::stop_token& closing) noexcept {
  const std::scoped_lock turn{turn_};
  const Time now = Clock::now();
  try {
    if (!health_.failed()) take_turns(now);
  } catch (const std::exception& error) {
    fail_with(error);
  }
  return now < hot_until_ || closing.stop_requested() || health_.failed();
}

bool Proxy::dispatch() {
  bool busy = false;
  for (int context = 0; context < kContexts; ++context) {
    const Command* command = queued_command<Host>(region_.outbound_head(), context, taken_[context] + 1);
    if (!command) continue;
    router_.send(context, *command, ++taken_[context]);
    busy = true;
  }
  busy |= scheduler_.advance();
  busy |= router_.relay();
  busy |= porter_.turn();
  busy |= courier_.turn();
  return busy;
}

bool Proxy::progress() {
  bool busy = false;
  for (const Path* path : paths_)
    if (path->connection) busy |= path->connection->progress();
  return busy;
}

bool Proxy::mend(Time now) {
  const auto [busy, resumed] = failover_.turn(now, !scheduler_.holds_puts());
  if (resumed) router_.catch_up();
  return busy || resumed;
}

void Proxy::check_liveness(Time now) {
  if (now < next_liveness_check_) return;
  next_liveness_check_ = now + kCheckLivenessEvery;
  for (const Path* path : paths_)
    if (path->connection) path->connection->check_liveness();
  beacon_.show_paths();
}

void Proxy::watch(Time now) {
  next_watch_ = now + kWatchEvery;
  check_liveness(now);
  auto cause = listener_.listen(now, timeout());
  if (!cause) cause = watchdog_.inspect(now);
  beacon_.show_calls(now, watchdog_.awaited(), watchdog_.awaited_since());
  const auto& wait = listener_.wait();
  beacon_.show_kernel(wait ? wait->what : std::string_view{}, wait ? wait->since : now);
  if (cause) health_.fail(*cause);
}

template <class Done>
bool Proxy::work_until(Time deadline, Done done) {
  const Time start = Clock::now();
  for (Time now = start; now < deadline; now = Clock::now()) {
    bool busy = dispatch();
    busy |= progress();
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
  for (const Time last = deadline_after(kLastWords); progress(), !std::ranges::all_of(peers_, has_heard);) {
    // A frozen peer that thaws must find either the cause or a dead connection.
    const bool overdue = Clock::now() >= last;
    if (overdue && (closing.stop_requested() || health_.must_exit())) return;
    std::this_thread::sleep_for(overdue ? kWatchEvery : 100us);
  }
}

}  // namespace tutti::detail
