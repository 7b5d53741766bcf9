// libhsakmt, the thunk: the library in front of AMD's kernel driver (KFD). It is loaded at run time, and what tutti
// uses of it is declared here, so that no build needs its headers.
#pragma once

#include <cstdint>
#include <string>

namespace tutti::detail {

struct Thunk {
  enum Status : unsigned { kSuccess = 0, kNoMemory = 6, kAlreadyOpened = 22 };
  enum QueueType : unsigned { kSdma = 2, kSdmaXgmi = 5 };
  enum MemoryFlags : std::uint32_t {
    kNonPaged = 1 << 0,
    kHostAccess = 1 << 6,
    kExecuteAccess = 1 << 12,
    kNoNumaBind = 1 << 16,
    kUncached = 1 << 17,
  };
  static constexpr std::int64_t kHighestPriority = 3;  // its enum spans -3 to 2^32 - 1, and so takes eight bytes

  struct SystemProperties {
    std::uint32_t nodes, platform[3];
  };
  struct QueueResource {
    std::uint64_t id;
    std::uint64_t *doorbell, *write_pointer, *read_pointer;
    std::int64_t* error_reason;
  };

  Status (*open_kfd)();
  Status (*acquire_system_properties)(SystemProperties* properties);
  Status (*alloc_memory)(std::uint32_t node, std::uint64_t bytes, std::uint32_t flags, void** memory);
  Status (*free_memory)(void* memory, std::uint64_t bytes);
  Status (*map_memory_to_gpu_nodes)(void* memory, std::uint64_t bytes, std::uint64_t* address, std::uint32_t flags,
                                    std::uint64_t count, std::uint32_t* nodes);
  Status (*unmap_memory_to_gpu)(void* memory);
  Status (*create_queue)(std::uint32_t node, QueueType type, std::uint32_t percentage, std::int64_t priority,
                         void* ring, std::uint64_t bytes, void* event, QueueResource* resource);
  Status (*update_queue)(std::uint64_t id, std::uint32_t percentage, std::int64_t priority, void* ring,
                         std::uint64_t bytes, void* event);
  Status (*destroy_queue)(std::uint64_t id);
};

/// Loads the library and opens the driver, both for good, since the GPU's runtime may share them. Throws Error.
Thunk open_thunk(const std::string& library);

/// Throws Error unless it is success.
void check(Thunk::Status status, const char* doing);

}  // namespace tutti::detail
