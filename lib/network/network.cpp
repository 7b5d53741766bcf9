#include "lib/network/network.hpp"

#include <pthread.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "lib/base/fork.hpp"
#include "lib/base/threads.hpp"
#include "lib/network/cores.hpp"

namespace tutti::detail {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<Network*> networks;
};

std::vector<std::shared_ptr<Network>> all_networks() {
  std::vector<std::shared_ptr<Network>> all;
  auto& registry = of_this_process<Registry>();
  const std::scoped_lock lock{registry.mutex};
  all.reserve(registry.networks.size());
  for (Network* network : registry.networks)
    if (std::shared_ptr alive = network->weak_from_this().lock()) all.push_back(std::move(alive));
  return all;
}

/// Without what belongs to one communicator, and may not outlive it.
Options kept_of(Options options) {
  options.allgather = {}, options.logger = {}, options.token.clear();
  return options;
}

/// Offers the core to other threads, but seldom while none takes it: a command that comes meanwhile has to wait.
class Yielder {
 public:
  void yield() {
    const Time start = Clock::now();
    if (start < next_) return;
    std::this_thread::yield();
    if (Clock::now() - start < kUntaken) next_ = start + kUntakenPeriod;
  }

 private:
  static constexpr auto kUntaken = 2us;  // less than two context switches
  static constexpr auto kUntakenPeriod = 25us;

  Time next_;
};

}  // namespace

Network::Network(NetworkId id, Connections connections, const Options& options)
    : id_(id),
      options_(kept_of(options)),
      topology_(connections.topology),
      proxy_(std::make_unique<Proxy>(std::move(connections), options.rank, options.reconnect_timeout,
                                     Log{options.rank, options.log}.queued())) {}

Network::~Network() {
  auto& registry = of_this_process<Registry>();
  const std::scoped_lock lock{registry.mutex};
  registry.networks.erase(this);
}

Network::Use Network::start(NetworkId id, Connections connections, const Options& options) {
  const cpu_set_t cores = proxy_cores(options);
  Log{options.rank, options.log, options.logger}.info("the proxy runs on cores {}", name_cores(cores));
  const auto network = std::make_shared<Network>(id, std::move(connections), options);
  {
    auto& registry = of_this_process<Registry>();
    const std::scoped_lock lock{registry.mutex};
    registry.networks.insert(network.get());
  }
  const auto serve = [network, cores] {
    pthread_setname_np(pthread_self(), "tutti-proxy");
    pthread_setaffinity_np(pthread_self(), sizeof cores, &cores);
    network->run();
  };
  network->uses_ = 1;
  starting_thread([&] { return std::thread{serve}; }).detach();
  return {network.get(), [network](Network*) { network->end_use(); }};
}

Network::Use Network::use() {
  {
    const std::unique_lock lock = take_lock();
    if (uses_ == 0 || proxy_->is_leaving()) return nullptr;
    ++uses_;
  }
  return {this, [self = shared_from_this()](Network*) { self->end_use(); }};
}

std::vector<Network::Use> Network::all_in_use() {
  std::vector<Use> uses;
  for (const auto& network : all_networks())
    if (Use use = network->use()) uses.push_back(std::move(use));
  return uses;
}

/// A thread that spins would take the lock again before another has woken to take it.
std::unique_lock<std::mutex> Network::take_lock() {
  ++waiting_for_lock_;
  std::unique_lock lock{mutex_};
  --waiting_for_lock_;
  return lock;
}

void Network::run() {
  Yielder yielder;
  std::unique_lock lock{mutex_};
  while (uses_ != 0 || proxy_->has_attachments() || !proxy_->has_left()) {
    if (can_end()) proxy_->leave(kLateAfter);
    const auto [is_hot, is_busy] = proxy_->run_once(Clock::now());
    if (!is_hot) {
      if (proxy_->has_left() && can_end()) break;
      changed_.wait_for(lock, proxy_->idle_sleep());
      continue;
    }
    lock.unlock();
    if (!is_busy) yielder.yield();
    while (waiting_for_lock_.load(std::memory_order_relaxed) != 0) std::this_thread::yield();
    lock.lock();
  }
  const Log log = proxy_->own_log();
  proxy_ = nullptr;
  log.flush();
  changed_.notify_all();
}

bool Network::can_end() const {
  if (uses_ != 0 || proxy_->has_attachments()) return false;
  const Membership& membership = proxy_->membership();
  return proxy_->is_leaving() || !(membership.is_needed_as_relay() || membership.is_spare_relay());
}

void Network::end_use() noexcept {
  std::unique_lock lock = take_lock();
  --uses_;
  if (!can_end()) return;
  proxy_->leave(kLateAfter);
  changed_.notify_all();
  changed_.wait(lock, [&] { return !proxy_; });
}

void Network::await(const std::function<bool(Proxy&, Time)>& done, const std::function<void()>& between) {
  for (const Time start = Clock::now();;) {
    const Time now = Clock::now();
    if (locked([&](Proxy& proxy) { return proxy.poll_all(now), done(proxy, now); })) return;
    if (between) between();
    std::this_thread::sleep_for(std::clamp<Clock::duration>((now - start) / 8, 10us, 5ms));
  }
}

bool Network::try_poll_for(Attachment& attachment, bool& owes_puts) noexcept {
  const Locking locking;
  std::unique_lock lock{mutex_, std::defer_lock};
  owes_puts = waiting_for_lock_.load(std::memory_order_relaxed) != 0 || !lock.try_lock();
  if (!lock || !proxy_ || !attachment.is_open() || attachment.health().failed()) return false;
  const bool busy = proxy_->poll_for(attachment);
  owes_puts = attachment.is_backed_up();
  return busy;
}

void Network::end_all(std::optional<Seconds> limit) {
  for (const auto& network : all_networks()) network->end(limit);
}

void Network::end(std::optional<Seconds> limit) {
  constexpr useconds_t kStep = 2000;
  const auto holds = [&](auto condition) {
    const std::unique_lock lock = take_lock();
    return proxy_ && condition(*proxy_);
  };
  const auto is_needed = [](const Proxy& proxy) {
    return !proxy.is_leaving() && (proxy.serves_windows() || proxy.membership().is_needed_as_relay());
  };
  const Time start = Clock::now();
  bool has_warned = false;
  // A signal ends the sleep, and with it the wait.
  while (limit && holds(is_needed) && Clock::now() < deadline_after(*limit, start) && usleep(kStep) == 0) {
    if (Clock::now() - start < kLateAfter || std::exchange(has_warned, true)) continue;
    holds([](const Proxy& proxy) {
      return proxy.own_log().warn("exiting, but still {} ranks that have not closed",
                                  proxy.serves_windows() ? "serving its windows to" : "relaying for"),
             true;
    });
  }
  const auto is_leaving = [&](Proxy& proxy) { return proxy.leave(limit ? kLateAfter : 1s), !proxy.has_left(); };
  while (changed_.notify_all(), holds(is_leaving)) usleep(kStep);
}

}  // namespace tutti::detail
