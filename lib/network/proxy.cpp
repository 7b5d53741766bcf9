#include "lib/network/proxy.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "lib/base/signals.hpp"
#include "lib/network/cores.hpp"
#include "tutti/detail/platform/host.hpp"
#include "tutti/detail/protocol/queue.hpp"

namespace tutti::detail {
namespace {

/// A GPU's store cannot wake a thread. So the proxy spins for longer than any gap within a forward pass, and then
/// naps for just under the millisecond in which it must answer.
constexpr auto kStayHot = 100ms;
constexpr auto kNap = 800us;
constexpr auto kCheckLivenessEvery = 250ms;
/// Between looks at the clock, and between offers of the core to whoever else wants it.
constexpr int kTurnsInARow = 32;

}  // namespace

Proxy::Proxy(const Region& region, std::span<Peer> peers, Health& health, StatusWriter& beacon, const Options& options,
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
  for (auto& queue : region.outbound_head().queues)
    for (SlotCommand& command : queue) doorbells_.add(command.sequence);
  router_.add_doorbells(doorbells_), courier_.add_doorbells(doorbells_);
  for (int peer = 0; std::cmp_less(peer, peers.size()); ++peer)
    for (MailCells& cells : std::span{region.inbound_head().mail[peer]}.first(peers[rank_].rdma_paths[peer]))
      doorbells_.add(cells.written), doorbells_.add(cells.read);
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

bool Proxy::progress() noexcept {
  if (porter_.awake()) return false;  // users' kernels do not drive, and need the thread hot
  driver_.store(Driving::under_way, std::memory_order_relaxed);
  const std::unique_lock turn{turn_, std::try_to_lock};
  owes_puts_.store(!turn, std::memory_order_relaxed);
  if (!turn || health_.failed()) return false;
  try {
    bool busy = dispatch();
    busy |= poll_connections();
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
  if (router_.relays()) progress();
  if (!owes_puts_.load(std::memory_order_relaxed) || porter_.awake()) return;
  for (const Time last = Clock::now() + kNap; owes_puts_.load(std::memory_order_relaxed) && Clock::now() < last;)
    if (!progress()) std::this_thread::yield();
  if (owes_puts_.exchange(false)) driver_ = Driving::given_up;
}

void Proxy::serve(const std::stop_token& closing, std::unique_lock<std::mutex>& turn) {
  const bool takes_commands = !peers_[rank_].branches[0].empty() || std::ranges::any_of(peers_, &Peer::copy_queue);
  const Rota::Look is_wanted = [&](Time now) { return look(now, closing); };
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
    if (hot || must_poll() || now >= next_watch_) busy |= poll_connections();
    if (in_a_row == 0 || failover_.in_use()) busy |= mend(now);
  }
  const Driving driver = driver_.exchange(Driving::none, std::memory_order_relaxed);
  if (busy || driver == Driving::given_up) hot_until_ = now + kStayHot;
  if (driver == Driving::under_way) hot_until_ = Time::min();
  if (now >= next_watch_) watch(now);
  return busy;
}

/// Between naps. True if the proxy's own thread is wanted.
bool Proxy::look(Time now, const std::stop_token& closing) noexcept {
  const std::scoped_lock turn{turn_};
  if (closing.stop_requested() || health_.failed()) return true;
  if (!doorbells_.have_rung() && now < next_watch_ && !has_silent_work()) return false;
  try {
    take_turns(now);
  } catch (const std::exception& error) {
    fail_with(error);
  }
  return now < hot_until_ || health_.failed();
}

/// Whether there may be work for which no doorbell rings.
bool Proxy::has_silent_work() const {
  return must_poll() || porter_.awake() || !failover_.at_rest() || scheduler_.holds_puts() ||
         driver_.load(std::memory_order_relaxed) != Driving::none;
}

/// Whether something waits for the connections to move.
bool Proxy::must_poll() const {
  return watchdog_.waiting() || listener_.wait() || courier_.backed_up() || (courier_.awake() && courier_.must_read());
}

bool Proxy::dispatch() {
  bool busy = false;
  for (int context = 0; context < kContexts; ++context) {
    const SlotCommand* command = queued_command<Host>(region_.outbound_head(), context, taken_[context] + 1);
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

bool Proxy::poll_connections() {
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

}  // namespace tutti::detail
