#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "lib/base/clock.hpp"
#include "lib/base/shared_word.hpp"
#include "lib/base/text.hpp"
#include "tutti/detail/protocol/limits.hpp"
#include "tutti/error.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

inline constexpr std::size_t kCauseBytes = 960;

/// What a communicator's callers and the proxy tell each other: above all its first failure. Any thread may use it.
class Health {
 public:
  explicit Health(OnFailure on_failure) : on_failure_(on_failure) {}

  /// The word that frees waiting kernels. It must last until `close`.
  void set_abort_word(std::uint64_t& word) noexcept {
    const std::scoped_lock lock{mutex_};
    abort_word_ = &word;
    if (has_stopped()) release(word, 1);
  }

  // Both keep `cause` unless there is one already, and do nothing after `close`.

  /// For the proxy to log, and to end the process if the user has asked for that.
  void fail(std::string_view cause) noexcept { record(cause, State::failed); }
  /// For an end that needs no telling here.
  void abort(std::string_view cause) noexcept { record(cause, State::aborted); }

  /// Calls throw from now on. An exit that was put off is no longer needed.
  void close() noexcept {
    const std::scoped_lock lock{mutex_};
    if (!failed()) cause_ = FixedText<kCauseBytes>{"the communicator is closed"};
    if (defers_exit()) state_ = State::aborted;
    stop();
    abort_word_ = nullptr, is_closed_ = true;
  }

  bool failed() const noexcept { return state_.load(std::memory_order_acquire) != State::well; }
  bool must_log() const noexcept { return state_ == State::failed; }
  bool must_exit() const noexcept { return must_log() && on_failure_ != OnFailure::report; }
  bool defers_exit() const noexcept { return must_log() && on_failure_ == OnFailure::exit_in_call; }
  /// Only once it has failed or stopped.
  std::string_view cause() const noexcept { return cause_.view(); }

  /// Whether kernels have been told to leave.
  bool has_stopped() const noexcept { return has_stopped_.load(std::memory_order_acquire); }
  void check() const {
    if (has_stopped()) throw Error(std::string{cause()});
  }

  /// Of all communicators. It wakes idle proxies, which must tell the peers.
  static inline std::uint64_t failures = 0;

  /// For a late peer. A change applies to a wait that has already begun.
  std::atomic<Seconds> timeout{};
  std::atomic<RankSet> closed_peers = 0, gone_peers = 0;
  /// Set before the first send or recv. Until then the proxy need not look for any.
  std::atomic<bool> uses_messages = false;

 private:
  enum class State { well, failed, aborted };

  void record(std::string_view cause, State state) noexcept {
    const std::scoped_lock lock{mutex_};
    // A caller that aborts will not use the output, and need not be ended.
    const bool calls_off_exit = defers_exit() && state == State::aborted;
    if (is_closed_ || (failed() && !calls_off_exit)) return;
    if (!failed()) cause_ = FixedText<kCauseBytes>{cause};
    state_ = state;
    shared(failures).fetch_add(1);
    stop();
  }

  void stop() {
    // Kernels that stay put hold back their streams, so nobody can use their output before the exit.
    if (must_exit()) return;
    has_stopped_ = true;
    if (abort_word_) release(*abort_word_, 1);
  }

  OnFailure on_failure_;
  std::mutex mutex_;
  std::uint64_t* abort_word_ = nullptr;
  bool is_closed_ = false;
  std::atomic<State> state_ = State::well;
  std::atomic<bool> has_stopped_ = false;
  FixedText<kCauseBytes> cause_;
};

}  // namespace tutti::detail
