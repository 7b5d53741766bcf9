#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "lib/network/network.hpp"
#include "tutti/detail/protocol/group_view.hpp"

namespace tutti::detail {

/// A caller on the host would only wait for the proxy's thread, so it polls in its place while that thread sleeps.
class HostProgress final : public InlineProgress {
 public:
  HostProgress(Network& network, std::shared_ptr<Attachment> attachment, bool relays)
      : network_(network.shared_from_this()), attachment_(std::move(attachment)), relays_(relays) {}

  bool progress() noexcept override {
    if (is_off_.load(std::memory_order_relaxed)) return false;
    attachment_->inline_progress.store(Attachment::Inline::under_way, std::memory_order_relaxed);
    bool owes_puts = false;
    const bool busy = network_->try_poll_for(*attachment_, owes_puts);
    owes_puts_.store(owes_puts, std::memory_order_relaxed);
    return busy;
  }

  /// Goes on for a moment if a call has ended before its own puts have left, and then leaves them to the thread.
  void finish_call() noexcept {
    constexpr auto kMoment = 800us;
    if (relays_) progress();  // a relay's last tiles may have come after its last poll
    if (!owes_puts_.load(std::memory_order_relaxed) || is_off_.load(std::memory_order_relaxed)) return;
    for (const Time last = Clock::now() + kMoment; owes_puts_.load(std::memory_order_relaxed) && Clock::now() < last;)
      if (!progress()) std::this_thread::yield();
    if (owes_puts_.exchange(false)) attachment_->inline_progress = Attachment::Inline::given_up;
  }

  /// Users' kernels do not poll, and need the thread hot.
  void turn_off() { is_off_ = true; }

 private:
  std::shared_ptr<Network> network_;
  std::shared_ptr<Attachment> attachment_;
  bool relays_;
  std::atomic<bool> owes_puts_ = false, is_off_ = false;
};

}  // namespace tutti::detail
