// The library's part of a ContextsView.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

/// What users' kernels keep among themselves, in the device's memory.
struct DeviceState {
  struct Queue {
    std::uint64_t taken;  // the last command's number
    std::uint64_t done;   // what a kernel last heard of the proxy. While it differs, the queue is dirty.
  };
  /// A signal or a counter uses the first two words. A barrier counts each peer's arrivals.
  enum Word { kBase, kShadow };

  std::uint64_t lines[kStripeLines][kMaxRanks];
  Queue queues[kMaxRanks][kMaxPaths];
  std::uint64_t has_reported;
};

/// What all contexts of a communicator share.
struct DeviceComm {
  TUTTI_HOST_DEVICE std::byte* part(bool on_device, int rank) const {
    return on_device ? buffers[rank] : inbound[rank];
  }

  OutboundHead* head;             // of the communicator's first region
  std::byte* outbound;            // of the device API's, as are the rest
  std::byte* inbound[kMaxRanks];  // this rank's, and those of mapped peers
  std::byte* buffers[kMaxRanks];  // of those parts, or the parts again
  DeviceState* state;
  std::uint32_t inbound_bytes;
  RankSet proxied;
  /// The mapped peers that have a copy queue, and the smallest put that takes it.
  RankSet copied;
  std::uint32_t copy_threshold;
  std::uint8_t paths[kMaxRanks];
};

}  // namespace tutti::detail
