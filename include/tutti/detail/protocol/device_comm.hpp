// The library's part of a ContextsView.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/layout.hpp"
#include "tutti/detail/protocol/sdma.hpp"

namespace tutti::detail {

/// What users' kernels keep among themselves, in the device's memory.
struct DeviceState {
  struct Queue {
    std::uint64_t taken;  // the last command's number, or with SDMA the last packet's
    std::uint64_t done;   // what a kernel last heard of the proxy or the engine. While it differs, the queue is dirty.
  };
  /// A signal or a counter uses the first two words. A barrier counts each peer's arrivals.
  enum Word { kBase, kShadow };

  std::uint64_t lines[kStripeLines][kMaxRanks];
  Queue queues[kMaxRanks][kMaxPaths];
  sdma::Queue sdma[kMaxRanks];
  std::uint64_t has_reported;
};

/// What all contexts of a communicator share.
struct DeviceComm {
  TUTTI_HOST_DEVICE std::byte* part(bool on_device, int rank) const {
    return on_device ? buffers[rank] : inbound[rank];
  }

  TUTTI_HOST_DEVICE std::uint64_t* done_word(int peer, int path) const {
    return &reinterpret_cast<RmaOutboundHead*>(outbound)->commands_done[peer][path];
  }

  OutboundHead* head;             // of the communicator's first region
  std::byte* outbound;            // of the device API's, as are the rest
  std::byte* inbound[kMaxRanks];  // this rank's, and those of mapped peers
  std::byte* buffers[kMaxRanks];  // of those parts, or the parts again
  DeviceState* state;
  std::uint32_t inbound_bytes;
  RankSet proxied;
  /// The mapped peers that have a copy queue, and the smallest put that takes it. Peers may have one to this rank
  /// whenever that is not 0.
  RankSet copied;
  std::uint32_t copy_threshold;
  bool copies_by_sdma;  // or else those queues take commands, for a host thread
  std::uint8_t paths[kMaxRanks];
};

}  // namespace tutti::detail
