#include "lib/transport/thunk.hpp"

#include <dlfcn.h>

#include "lib/base/error.hpp"

namespace tutti::detail {

Thunk open_thunk(const std::string& library) {
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) fail("the thunk cannot be loaded ({}); TUTTI_THUNK names it", dlerror());
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    if (!function) fail("{} is no thunk: it lacks {}", library, name);
  };
  Thunk thunk{};
  find(thunk.open_kfd, "hsaKmtOpenKFD");
  find(thunk.acquire_system_properties, "hsaKmtAcquireSystemProperties");
  find(thunk.alloc_memory, "hsaKmtAllocMemory");
  find(thunk.free_memory, "hsaKmtFreeMemory");
  find(thunk.map_memory_to_gpu_nodes, "hsaKmtMapMemoryToGPUNodes");
  find(thunk.unmap_memory_to_gpu, "hsaKmtUnmapMemoryToGPU");
  find(thunk.create_queue, "hsaKmtCreateQueue");
  find(thunk.update_queue, "hsaKmtUpdateQueue");
  find(thunk.destroy_queue, "hsaKmtDestroyQueue");

  if (const Thunk::Status status = thunk.open_kfd(); status != Thunk::kAlreadyOpened) check(status, "open /dev/kfd");
  // A second copy of the thunk fails here, unless it shares libdrm_amdgpu with the runtime's.
  Thunk::SystemProperties properties{};
  check(thunk.acquire_system_properties(&properties), "take hold of the GPUs beside their runtime");
  return thunk;
}

void check(Thunk::Status status, const char* doing) {
  if (status != Thunk::kSuccess) fail("the thunk cannot {} (status {})", doing, static_cast<unsigned>(status));
}

}  // namespace tutti::detail
