#pragma once

namespace tutti::detail {

/// Hears from a thread that waits for other ranks, in set-up or in a call on the host, at each step of the wait.
class WaitObserver {
 public:
  virtual void on_wait() noexcept = 0;

  /// The calling thread's, if it has one.
  static WaitObserver*& current() {
    thread_local WaitObserver* observer = nullptr;
    return observer;
  }
  static void notify() {
    if (current()) current()->on_wait();
  }

 protected:
  ~WaitObserver() = default;
};

}  // namespace tutti::detail
