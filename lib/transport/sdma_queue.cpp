#include "lib/transport/sdma_queue.hpp"

#include "lib/base/shared_word.hpp"

namespace tutti::detail {

SdmaQueue::SdmaQueue(const Thunk& thunk, SdmaNode node) : thunk_(thunk) {
  static_assert(kRingBytes / sizeof(sdma::Packet) > (2U << 30) / sdma::kLongestCopy + 8);
  constexpr std::uint32_t kHost = 0;
  constexpr std::uint32_t kFlags =
      Thunk::kNonPaged | Thunk::kHostAccess | Thunk::kExecuteAccess | Thunk::kNoNumaBind | Thunk::kUncached;
  void* ring = nullptr;
  check(thunk.alloc_memory(kHost, kRingBytes, kFlags, &ring), "allocate a ring");
  ring_ = {ring, [free = thunk.free_memory](void* memory) { free(memory, kRingBytes); }};
  std::uint64_t address = 0;
  check(thunk.map_memory_to_gpu_nodes(ring, kRingBytes, &address, 0, 1, &node.id), "map a ring");
  mapping_ = {ring, thunk.unmap_memory_to_gpu};

  const auto create = [&](Thunk::QueueType type) {
    return thunk.create_queue(node.id, type, 100, Thunk::kHighestPriority, ring, kRingBytes, nullptr, &resource_);
  };
  // Engines for the links between GPUs are the faster, but a PCIe card or a partition has none. The driver deals queues
  // out among the engines of a kind.
  const Thunk::Status status = create(Thunk::kSdmaXgmi);
  check(status != Thunk::kSuccess && node.may_use_pcie_engines ? create(Thunk::kSdma) : status, "create a queue");
}

SdmaQueue::~SdmaQueue() { thunk_.destroy_queue(resource_.id); }

sdma::Queue SdmaQueue::view(std::uint64_t* done) const {
  return {.ring = static_cast<sdma::Packet*>(ring_.get()),
          .write_pointer = resource_.write_pointer,
          .doorbell = resource_.doorbell,
          .done = done,
          .capacity = kRingBytes / sizeof(sdma::Packet),
          .rung = submitted()};
}

std::uint64_t SdmaQueue::submitted() const { return acquire(*resource_.write_pointer) / sizeof(sdma::Packet); }

void SdmaQueue::stop() const {
  thunk_.update_queue(resource_.id, 0, Thunk::kHighestPriority, ring_.get(), kRingBytes, nullptr);
}

}  // namespace tutti::detail
