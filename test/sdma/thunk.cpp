// Stands in for libhsakmt, with engines that are threads. It refuses what the real one or the driver would.
//
// SOFTSDMA_LAG_US and SOFTSDMA_DEFECT set an engine's `Behaviour`. SOFTSDMA_QUEUES is how many queues of each kind a
// process may have.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "lib/transport/thunk.hpp"
#include "sdma/engine.hpp"
#include "sdma/memory.hpp"

namespace softsdma {
namespace {

using tutti::detail::Thunk;

constexpr std::size_t kPageBytes = 4096;

struct Allocation {
  std::uint64_t bytes;
  std::uint32_t flags;
  std::optional<std::uint32_t> mapped_to{};
};

struct Queue {
  void* ring;
  Thunk::QueueType type;
  Registers* registers;
  std::unique_ptr<Engine> engine;
};

struct Driver {
  bool is_in_a_queue(void* memory) const {
    return std::ranges::any_of(queues, [&](const auto& each) { return each.second.ring == memory; });
  }

  std::mutex mutex;
  bool is_open = false, knows_topology = false;
  std::map<void*, Allocation> allocations;
  std::map<std::uint64_t, Queue> queues;
  std::uint64_t last_id = 0;
};

Driver& the_driver() {
  static Driver& driver = *new Driver;
  return driver;
}

std::string setting(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);
  return value ? value : otherwise;
}

/// Runs a function of the thunk's. Its callers ignore some statuses, so a misuse ends the process.
Thunk::Status with_driver(const auto& function) noexcept {  // NOLINT(bugprone-exception-escape)
  Driver& driver = the_driver();
  const std::scoped_lock lock{driver.mutex};
  return function(driver);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter)
extern "C" {

Thunk::Status hsaKmtOpenKFD() {
  return with_driver(
      [](Driver& driver) { return std::exchange(driver.is_open, true) ? Thunk::kAlreadyOpened : Thunk::kSuccess; });
}

Thunk::Status hsaKmtAcquireSystemProperties(Thunk::SystemProperties* properties) {
  return with_driver([=](Driver& driver) {
    require(driver.is_open, "the driver is not open");
    *properties = {2, {}}, driver.knows_topology = true;
    return Thunk::kSuccess;
  });
}

Thunk::Status hsaKmtAllocMemory(std::uint32_t node, std::uint64_t bytes, std::uint32_t flags, void** memory) {
  return with_driver([=](Driver& driver) {
    require(driver.knows_topology, "memory is asked for before the topology");
    require(node == 0 && bytes % kPageBytes == 0, "{} bytes of node {} are not pages of the host's", bytes, node);
    driver.allocations.emplace(*memory = allocate(bytes), Allocation{bytes, flags});
    return Thunk::kSuccess;
  });
}

Thunk::Status hsaKmtFreeMemory(void* memory, std::uint64_t bytes) {
  return with_driver([=](Driver& driver) {
    const Allocation allocation = driver.allocations.at(memory);
    require(allocation.bytes == bytes && !allocation.mapped_to, "memory is freed in part, or while it is mapped");
    driver.allocations.erase(memory), release(memory, bytes);
    return Thunk::kSuccess;
  });
}

Thunk::Status hsaKmtMapMemoryToGPUNodes(void* memory, std::uint64_t bytes, std::uint64_t* address, std::uint32_t flags,
                                        std::uint64_t count, std::uint32_t* nodes) {
  return with_driver([=](Driver& driver) {
    Allocation& allocation = driver.allocations.at(memory);
    require(allocation.bytes == bytes && flags == 0 && count == 1, "memory is not mapped whole, to one node");
    allocation.mapped_to = *nodes, *address = std::bit_cast<std::uint64_t>(memory);
    return Thunk::kSuccess;
  });
}

Thunk::Status hsaKmtUnmapMemoryToGPU(void* memory) {
  return with_driver([=](Driver& driver) {
    require(!driver.is_in_a_queue(memory), "a queue's ring is unmapped");
    driver.allocations.at(memory).mapped_to.reset();
    return Thunk::kSuccess;
  });
}

Thunk::Status hsaKmtCreateQueue(std::uint32_t node, Thunk::QueueType type, std::uint32_t percentage,
                                std::int64_t priority, void* ring, std::uint64_t bytes, void* /*event*/,
                                Thunk::QueueResource* resource) {
  return with_driver([=](Driver& driver) {
    constexpr std::uint32_t kNeeded = Thunk::kExecuteAccess | Thunk::kHostAccess;
    const Allocation& allocation = driver.allocations.at(ring);
    require(type == Thunk::kSdma || type == Thunk::kSdmaXgmi, "the queue is not for SDMA");
    require(percentage == 100 && std::abs(priority) <= 3, "the queue's share or priority is out of range");
    require(bytes == allocation.bytes && std::has_single_bit(bytes), "the ring is not a whole allocation of 2^n bytes");
    require(allocation.mapped_to == node && (allocation.flags & kNeeded) == kNeeded, "the engine cannot run the ring");
    if (std::ranges::count_if(driver.queues, [&](const auto& each) { return each.second.type == type; }) >=
        std::stoi(setting("SOFTSDMA_QUEUES", "64")))
      return Thunk::kNoMemory;

    auto* const registers = static_cast<Registers*>(allocate(kPageBytes));
    const Behaviour behaviour{std::chrono::microseconds{std::stoi(setting("SOFTSDMA_LAG_US", "0"))},
                              setting("SOFTSDMA_DEFECT", "")};
    const std::span dwords{static_cast<const std::uint32_t*>(ring), bytes / 4};
    driver.queues.emplace(++driver.last_id,
                          Queue{ring, type, registers, std::make_unique<Engine>(dwords, *registers, behaviour)});
    *resource = {driver.last_id, &registers->doorbell, &registers->write_pointer, &registers->read_pointer, nullptr};
    return Thunk::kSuccess;
  });
}

Thunk::Status hsaKmtUpdateQueue(std::uint64_t id, std::uint32_t percentage, std::int64_t /*priority*/, void* ring,
                                std::uint64_t /*bytes*/, void* /*event*/) {
  return with_driver([=](Driver& driver) {
    Queue& queue = driver.queues.at(id);
    require(percentage == 0 && ring == queue.ring, "a queue is changed other than by stopping it");
    return queue.engine = nullptr, Thunk::kSuccess;
  });
}

Thunk::Status hsaKmtDestroyQueue(std::uint64_t id) {
  return with_driver([=](Driver& driver) {
    Registers* const registers = driver.queues.at(id).registers;
    driver.queues.erase(id), release(registers, kPageBytes);
    return Thunk::kSuccess;
  });
}

/// For tests: how many queues and allocations there are.
std::size_t softsdma_live_objects() {
  std::size_t count = 0;
  with_driver(
      [&](Driver& driver) { return count = driver.queues.size() + driver.allocations.size(), Thunk::kSuccess; });
  return count;
}
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)

}  // namespace softsdma
