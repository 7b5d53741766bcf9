#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "lib/base/clock.hpp"

namespace tutti::detail {

class RegisteredMemory;

inline constexpr const char* kHasEnded = "its process has ended";

/// A put with its signal, from a region to its counterpart at the peer. Offsets are into that one's inbound part.
struct Put {
  /// For a put that counts on the signal of a later one.
  static constexpr std::uint32_t kNoCell = ~0U;

  const RegisteredMemory* memory;
  std::span<const std::byte> data;  // unchanged until the peer has it
  std::uint32_t target;
  std::uint32_t cell = kNoCell;
  std::uint64_t signal = 0;
  /// They may land ahead of earlier puts, and stay unchanged until the put has finished.
  bool has_own_tiles = false;
  /// How many more bytes it would have without packing.
  std::int32_t saved = 0;
};

/// One reliable, ordered way to one peer. No member blocks or throws for the peer's sake: a connection that breaks
/// says why in `fault()` and drops all puts from then on.
class Connection {
 public:
  explicit Connection(std::string name) : name_(std::move(name)) {}
  virtual ~Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  /// Starts a put, or queues it behind the others.
  void post(const Put& put) {
    if (!broken()) start(put);
    ++posted_;
  }
  /// How many puts have been posted, and how many of those will never need their data again.
  std::uint64_t posted() const { return posted_; }
  std::uint64_t finished() const { return finished_; }
  /// Does what can be done now. True if bytes of a communicator's moved.
  virtual bool progress() = 0;
  /// Whether some put still needs `progress` in order to leave.
  virtual bool backed_up() const { return false; }
  /// Whether everything posted has reached the peer's machine.
  virtual bool delivered() = 0;
  /// For a connection whose puts finish in a send buffer: how many bytes have gone into that, and have been
  /// acknowledged.
  virtual std::uint64_t bytes_buffered() const { return 0; }
  virtual std::uint64_t bytes_acknowledged() const { return 0; }
  /// Called a few times a second, so that a dead peer is noticed on an idle connection.
  virtual void check_liveness() = 0;
  /// For a connection that outlives an outage: how long the peer's machine had not answered at that check.
  virtual Clock::duration silence() const { return {}; }

  /// Stops all traffic both ways, for good, if that can be done sooner than by destroying it. True if it has.
  virtual bool shut() { return false; }

  /// The transport and the two ends.
  const std::string& name() const { return name_; }
  const std::string& fault() const { return fault_; }
  bool broken() const { return !fault_.empty(); }
  void break_off(std::string fault) {
    if (!broken()) fault_ = std::move(fault);
  }

 protected:
  virtual void start(const Put& put) = 0;
  void finish_put() { finished_ += !broken(); }
  void rename(std::string name) { name_ = std::move(name); }

 private:
  std::string name_, fault_;
  std::uint64_t posted_ = 0, finished_ = 0;
};

}  // namespace tutti::detail
