#pragma once

#include <functional>
#include <stdexcept>
#include <stop_token>
#include <utility>

#include "lib/base/clock.hpp"
#include "tutti/detail/platform/wait_observer.hpp"

namespace tutti::detail {

/// While it lives, a request to stop ends this thread's set-up of a communicator, which may have no time limit.
class CancelScope {
 public:
  /// `poll` may end the set-up too, by throwing.
  explicit CancelScope(std::stop_token stop, std::function<void()> poll = {})
      : stop_(std::move(stop)), poll_(std::move(poll)), outer_(std::exchange(current(), this)) {}
  ~CancelScope() { current() = outer_; }
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

  static std::stop_token token() { return current() ? current()->stop_ : std::stop_token{}; }
  /// How long this thread may sleep between checks.
  static Clock::duration longest_sleep() { return token().stop_possible() ? 50ms : Clock::duration{1h}; }
  /// What it throws is no Error, which set-up would try again after, or blame on a peer.
  static void check() {
    WaitObserver::notify();
    if (token().stop_requested()) throw std::runtime_error("the set-up was aborted");
    if (current() && current()->poll_) current()->poll_();
  }

 private:
  static const CancelScope*& current() {
    thread_local const CancelScope* scope = nullptr;
    return scope;
  }

  std::stop_token stop_;
  std::function<void()> poll_;
  const CancelScope* outer_;
};

}  // namespace tutti::detail
