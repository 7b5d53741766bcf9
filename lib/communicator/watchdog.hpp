#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"
#include "lib/network/failover.hpp"
#include "lib/network/p2p_protocol.hpp"
#include "lib/network/path.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Tells late from dead from wrong. It reads what kernels report, what peers signalled and how connections fare, and
/// holds the only clocks.
class Watchdog {
 public:
  Watchdog(const Region& region, std::span<const Peer> peers, Failover& failover, const P2pProtocol& courier, int rank,
           Seconds timeout, Log log)
      : region_(region),
        peers_(peers),
        failover_(failover),
        courier_(courier),
        rank_(rank),
        timeout_(timeout),
        log_(std::move(log)) {}

  /// The cause, if the communicator must fail.
  std::optional<std::string> inspect(Time now);
  /// Whether the last inspection found a kernel waiting for a peer.
  bool waiting() const { return stall_.late != 0; }
  RankSet awaited() const { return stall_.late; }
  Time awaited_since() const { return since_; }
  /// Whether a kernel cannot end by itself, once the proxy has stopped.
  bool is_stuck() const;
  /// What a peer that has failed gave as the cause.
  std::optional<std::string> failure_of_peer() const;

  /// The loss of one of these peers that has not closed, if it is on a connection with no failover.
  std::optional<std::string> broken_path(RankSet peers) const;

  Seconds timeout() const { return timeout_.load(std::memory_order_relaxed); }
  /// From any thread. It applies to a wait that has already begun.
  void set_timeout(Seconds timeout) { timeout_.store(timeout, std::memory_order_relaxed); }

 private:
  /// An exchange, or a channel's queue, that waits.
  struct Stall {
    Report* report = nullptr;
    std::uint64_t sequence = 0;
    RankSet late = 0;
    int context = -1;  // of an exchange
    int queue = -1;
  };

  std::optional<std::string> kernel_fault() const;
  std::optional<std::string> lost_peer(Time now);
  std::optional<std::string> late_peer(Time now);
  Stall find_stall() const;
  std::string describe(const Stall& stall) const;
  std::string queue_fault(int channel, int queue, Fault fault) const;
  std::string disagreement(int context) const;
  std::string stray_signal(int context) const;
  std::string culprits() const;
  RankSet yet_to_signal(int context, std::uint64_t sequence) const;
  std::string call_of(int context) const;
  int channels_in_use() const { return courier_.awake() ? kChannels : 0; }
  int size() const { return static_cast<int>(peers_.size()); }

  const Region& region_;
  std::span<const Peer> peers_;
  Failover& failover_;
  const P2pProtocol& courier_;
  int rank_;
  std::atomic<Seconds> timeout_;
  Log log_;
  Stall stall_;
  Time since_;
  bool warned_ = false;
};

}  // namespace tutti::detail
