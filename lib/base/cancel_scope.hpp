#pragma once

#include <stdexcept>
#include <stop_token>
#include <utility>

#include "lib/base/clock.hpp"
#include "tutti/detail/platform/wait_observer.hpp"

namespace tutti::detail {

/// While it lives, a request to stop ends this thread's set-up of a communicator, which may have no time limit.
class CancelScope {
 public:
  explicit CancelScope(std::stop_token stop) : outer_(std::exchange(current(), std::move(stop))) {}
  ~CancelScope() { current() = std::move(outer_); }
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

  static const std::stop_token& token() { return current(); }
  /// How long this thread may sleep between checks.
  static Clock::duration longest_sleep() { return token().stop_possible() ? 50ms : Clock::duration{1h}; }
  /// What it throws is no Error, which set-up would try again after, or blame on a peer.
  static void check() {
    WaitObserver::notify();
    if (token().stop_requested()) throw std::runtime_error("the set-up was aborted");
  }

 private:
  static std::stop_token& current() {
    thread_local std::stop_token stop;
    return stop;
  }

  std::stop_token outer_;
};

}  // namespace tutti::detail
