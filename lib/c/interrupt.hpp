#pragma once

#include <unistd.h>

#include <future>
#include <optional>
#include <utility>

#include "lib/base/clock.hpp"
#include "lib/base/threads.hpp"
#include "tutti/detail/platform/wait_observer.hpp"

namespace tutti::detail {

/// The `interrupted` callback of tutti_options.
struct InterruptCallback {
  static constexpr Clock::duration kPeriod = 50ms;

  bool serves_this_thread() const { return function && (!main_thread_only || gettid() == getpid()); }

  int (*function)(void* user) = nullptr;
  void* user = nullptr;
  bool main_thread_only = false;
};

/// Whose wait the callback that this thread is in has interrupted. The callback may run a signal's handler, and that
/// may call tutti.
inline thread_local const void* interrupted_owner = nullptr;

/// While it lives, this thread's long waits poll the callback, and call `stop` if it says so.
template <class Stop>
class InterruptPoll final : public WaitObserver {
 public:
  InterruptPoll(const InterruptCallback& callback, const void* owner, Stop stop)
      : callback_(callback), owner_(owner), stop_(std::move(stop)), outer_(std::exchange(current(), this)) {}
  ~InterruptPoll() { current() = outer_; }
  InterruptPoll(const InterruptPoll&) = delete;
  InterruptPoll& operator=(const InterruptPoll&) = delete;

  /// For a wait that tells no observer, such as the GPU runtime's: another thread takes it over.
  template <class Wait>
  void await(Wait wait) {
    if (!callback_.serves_this_thread()) return wait();
    std::future done = starting_thread([&] { return std::async(std::launch::async, wait); });
    while (done.wait_for(InterruptCallback::kPeriod) == std::future_status::timeout) on_wait();
    done.get();
  }

  void on_wait() noexcept override {
    if (!callback_.function || interrupted_owner) return;
    const Time now = Clock::now();
    if (!due_) due_ = now + InterruptCallback::kPeriod;
    if (now < *due_) return;
    due_ = now + InterruptCallback::kPeriod;
    if (!callback_.serves_this_thread()) return;
    interrupted_owner = owner_;
    const bool interrupted = callback_.function(callback_.user) != 0;
    interrupted_owner = nullptr;
    if (interrupted) due_ = Time::max(), stop_();
  }

 private:
  const InterruptCallback& callback_;
  const void* owner_;
  Stop stop_;
  WaitObserver* outer_;
  std::optional<Time> due_;
};

}  // namespace tutti::detail
