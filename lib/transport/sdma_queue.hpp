#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "lib/runtime/sdma_node.hpp"
#include "lib/transport/thunk.hpp"
#include "tutti/detail/protocol/sdma.hpp"

namespace tutti::detail {

/// The host's side of a queue that kernels ring.
class SdmaQueue {
 public:
  /// Throws Error.
  SdmaQueue(const Thunk& thunk, SdmaNode node);
  ~SdmaQueue();
  SdmaQueue(const SdmaQueue&) = delete;
  SdmaQueue& operator=(const SdmaQueue&) = delete;

  /// For kernels, or for the host before any has run. `done` is their address of a word that is zero.
  sdma::Queue view(std::uint64_t* done) const;
  /// The position up to which the engine has been given packets.
  std::uint64_t submitted() const;
  /// Takes the queue off its engine, which then touches no memory. Kernels may go on ringing.
  void stop() const;

 private:
  /// Enough for the longest put. It is also a whole number of pages of any size, as the driver requires.
  static constexpr std::size_t kRingBytes = 64 << 10;

  Thunk thunk_;
  std::shared_ptr<void> ring_, mapping_;
  Thunk::QueueResource resource_{};
};

}  // namespace tutti::detail
