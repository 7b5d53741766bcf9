#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "lib/system/clock.hpp"

namespace tutti::detail {

/// A put with its signal. Offsets are into the peer's inbound part.
struct Put {
  std::span<const std::byte> data;  // in this rank's region, and unchanged until the peer has it
  std::uint32_t target;
  std::uint32_t cell;
  std::uint64_t signal;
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
  virtual void post(const Put& put) = 0;
  /// Does what can be done now. True if bytes moved.
  virtual bool progress() = 0;
  /// Whether everything posted has reached the peer's machine.
  virtual bool delivered() = 0;
  /// Called a few times a second, so that a dead peer is noticed on an idle connection.
  virtual void check_liveness() = 0;

  /// The transport and the two ends.
  const std::string& name() const { return name_; }
  const std::string& fault() const { return fault_; }
  bool broken() const { return !fault_.empty(); }

 protected:
  void rename(std::string name) { name_ = std::move(name); }
  void break_off(std::string fault) {
    if (!broken()) fault_ = std::move(fault);
  }

 private:
  std::string name_, fault_;
};

}  // namespace tutti::detail
