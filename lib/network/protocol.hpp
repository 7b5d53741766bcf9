// The two ways in which a communicator hands work to the proxy. Neither needs the proxy to know what they are.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "lib/base/clock.hpp"
#include "lib/network/control.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {

/// The proxy's side of one wire format, for one communicator. It turns what kernels ask for into puts on flows.
class Protocol {
 public:
  virtual ~Protocol() = default;

  /// True if it did anything. Throws Error if a request is malformed, which fails this communicator alone.
  virtual bool poll() = 0;
  /// The peers that may yet lack something that it has been asked for. Closing waits until there are none.
  virtual RankSet undelivered() const = 0;
  /// Whether it has been asked for puts that it has not yet given to a flow.
  virtual bool holds_puts() const { return false; }

  // For one that has routes of its own.

  virtual void take(int /*peer*/, const ControlMessage&) {}
  /// Told again and again which members' cables are dead.
  virtual void avoid(const Graph& /*cut*/) {}
};

/// How far a rank had come with one peer when it closed. Only monitors read it.
using FinalCounts = std::array<std::uint64_t, 16>;

/// Watches a communicator's kernels.
class Monitor {
 public:
  /// How seldom the proxy may come by while the communicator is quiet.
  static constexpr std::chrono::milliseconds kLongestPause = 1s;

  virtual ~Monitor() = default;

  /// The cause, if the communicator must fail.
  virtual std::optional<std::string> inspect(Time now) = 0;
  /// Shows its state to the outside. Unlike `inspect`, this goes on after a failure.
  virtual void show(Time now) = 0;
  /// Whether the last inspection found a kernel waiting for a peer.
  virtual bool is_waiting() const = 0;
  /// Whether a kernel cannot end by itself, once the protocols have stopped.
  virtual bool is_stuck() const = 0;

  virtual FinalCounts final_counts(int peer) const = 0;
  /// Whether this rank has, from all ranks, all that a peer had when it closed.
  virtual bool has_caught_up_with(const FinalCounts& peers) const = 0;
  /// For when this rank and the peer have both closed.
  virtual void report_unread(int peer, const FinalCounts& peers) const = 0;
};

}  // namespace tutti::detail
