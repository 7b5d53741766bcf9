// What the proxy counts, and any thread may read.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {

/// A total that one thread adds to.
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
  /// A signal alone is not counted.
  void count(std::size_t data_bytes, std::int32_t saved = 0) {
    bytes.add(data_bytes), bytes_given.add(data_bytes + saved), writes.add(data_bytes != 0);
  }
  void restart() { bytes.restart(), bytes_given.restart(), writes.restart(); }

  Counter bytes, bytes_given, writes;
};

/// What one communicator has sent one peer.
struct PeerTraffic {
  std::array<Traffic, kMaxPaths> by_path;  // or in the first, through the tunnel
  std::array<Traffic, kRoutes> relayed;    // by members, on each route
};

using GroupTraffic = std::array<PeerTraffic, kMaxRanks>;

/// Of a link, whatever it carries.
struct LinkCounters {
  std::atomic<std::uint64_t> errors = 0;
  std::atomic<bool> down = false;
};

}  // namespace tutti::detail
