#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "lib/base/clock.hpp"

namespace tutti::detail {

/// A put with its signal. Offsets are into the peer's inbound part.
struct Put {
  /// For a put that counts on the signal of a later one.
  static constexpr std::uint32_t kNoCell = ~0U;

  std::span<const std::byte> data;  // in this rank's region, and unchanged until the peer has it
  std::uint32_t target;
  std::uint32_t cell = kNoCell;
  std::uint64_t signal = 0;
};

/// A total that one thread adds to and any may read.
class Counter {
 public:
  void add(std::uint64_t amount) {
    total_.store(total_.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  std::uint64_t read() const {
    const std::uint64_t start = start_;  // first, so that it cannot be ahead
    return total_ - start;
  }
  /// From any thread.
  void restart() { start_ = total_.load(); }

 private:
  std::atomic<std::uint64_t> total_ = 0, start_ = 0;
};

struct Traffic {
  /// Heartbeats carry no data, and so are not counted.
  void count(std::size_t data_bytes) { bytes.add(data_bytes), writes.add(data_bytes != 0); }
  void restart() { bytes.restart(), writes.restart(); }

  Counter bytes, writes, errors;
  std::atomic<bool> down = false;
};

/// One reliable, ordered path to one peer. No member blocks or throws for the peer's sake: a connection that breaks
/// says why in `fault()` and drops all puts from then on.
class Connection {
 public:
  explicit Connection(std::string name) : name_(std::move(name)) {}
  virtual ~Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  /// Starts a put, or queues it behind the others.
  void post(const Put& put) {
    ++posted_;
    if (broken()) return;
    if (traffic_) traffic_->count(put.data.size());
    start(put);
  }
  /// How many puts have been posted, and how many of those will never need their data again.
  std::uint64_t posted() const { return posted_; }
  std::uint64_t finished() const { return finished_; }
  /// Does what can be done now. True if bytes moved.
  virtual bool progress() = 0;
  /// Whether some put still needs `progress` in order to leave.
  virtual bool backed_up() const { return false; }
  /// Whether everything posted has reached the peer's machine.
  virtual bool delivered() = 0;
  /// Called a few times a second, so that a dead peer is noticed on an idle connection.
  virtual void check_liveness() = 0;

  /// Stops all traffic both ways, for good, if that can be done sooner than by destroying it. True if it has.
  virtual bool shut() { return false; }

  /// The transport and the two ends.
  const std::string& name() const { return name_; }
  const std::string& fault() const { return fault_; }
  std::string error_text() const { return fault_ + " (" + name_ + ")"; }
  bool broken() const { return !fault_.empty(); }
  void count_into(Traffic& traffic) { traffic_ = &traffic; }
  void break_off(std::string fault) {
    if (broken()) return;
    fault_ = std::move(fault);
    if (traffic_) traffic_->errors.add(1), traffic_->down = true;
  }

 protected:
  virtual void start(const Put& put) = 0;
  void finish_put() { finished_ += !broken(); }
  void rename(std::string name) { name_ = std::move(name); }

 private:
  std::string name_, fault_;
  std::uint64_t posted_ = 0, finished_ = 0;
  Traffic* traffic_ = nullptr;
};

}  // namespace tutti::detail
