#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "lib/base/text.hpp"
#include "lib/transport/region.hpp"
#include "tutti/error.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// A communicator's first failure, and the abort word that makes it known. Any thread may use it.
class Health {
 public:
  Health(const Region& region, OnFailure on_failure) : abort_(region.outbound_head().abort), on_failure_(on_failure) {}

  // Both keep `cause` unless there is one already.

  /// For the proxy to log, and to end the process if the user has asked for that.
  void fail(std::string_view cause) noexcept { record(cause, State::failed); }
  /// For an end that needs no telling here.
  void abort(std::string_view cause) noexcept { record(cause, State::aborted); }

  bool failed() const noexcept { return state_.load(std::memory_order_acquire) != State::well; }
  bool must_log() const noexcept { return state_ == State::failed; }
  bool must_exit() const noexcept { return must_log() && on_failure_ != OnFailure::report; }
  bool defers_exit() const noexcept { return must_log() && on_failure_ == OnFailure::exit_in_call; }
  /// Only once `failed()`.
  std::string_view cause() const noexcept { return cause_.view(); }

  void check() const {
    if (acquire(abort_)) throw Error(std::string{cause()});
  }

 private:
  enum class State { well, failed, aborted };

  void record(std::string_view cause, State state) noexcept {
    const std::scoped_lock lock{mutex_};
    // A caller that aborts will not use the output, and need not be ended.
    const bool calls_off_exit = defers_exit() && state == State::aborted;
    if (failed() && !calls_off_exit) return;
    if (!failed()) cause_ = FixedText<kCauseBytes>{cause};
    state_ = state;
    // Kernels that stay put hold back their streams, so nobody can use their output before the exit.
    if (!must_exit()) release(abort_, 1);
  }

  std::uint64_t& abort_;
  OnFailure on_failure_;
  std::mutex mutex_;
  std::atomic<State> state_ = State::well;
  FixedText<kCauseBytes> cause_;
};

}  // namespace tutti::detail
