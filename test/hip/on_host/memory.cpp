// The stand-in's devices and their memory.

#include <fcntl.h>
#include <fmt/core.h>
#include <hip/hip_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>

#include "test/hip/on_host/softgpu.hpp"

namespace softgpu {
namespace {

struct Allocation {
  std::size_t bytes;
  int file;
};

std::mutex mutex;
std::map<std::uintptr_t, Allocation> allocations;
thread_local int current_device = 0;

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

hipError_t map(void** memory, int file, int sharing) {
  const auto bytes = static_cast<std::size_t>(lseek(file, 0, SEEK_END));
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing, file, 0);
  if (*memory == MAP_FAILED) return close(file), hipErrorUnknown;
  const std::scoped_lock lock{mutex};
  allocations[number_of(*memory)] = {bytes, file};
  return ++live_objects, hipSuccess;
}

}  // namespace

bool is_device_memory(const void* address) {
  const std::scoped_lock lock{mutex};
  auto after = allocations.upper_bound(number_of(address));
  if (after == allocations.begin()) return false;
  const auto& [start, allocation] = *--after;
  return number_of(address) - start < allocation.bytes;
}

}  // namespace softgpu

using namespace softgpu;

hipError_t hipGetDeviceCount(int* count) { return *count = 16, hipSuccess; }
hipError_t hipGetDevice(int* index) { return *index = current_device, hipSuccess; }
hipError_t hipSetDevice(int index) { return current_device = index, hipSuccess; }
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  return *properties = {"none", "host"}, hipSuccess;
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  if (attribute == hipDeviceAttributePageableMemoryAccessUsesHostPageTables)
    return *value = uses_host_page_tables, hipSuccess;
  return *value = attribute == hipDeviceAttributePageableMemoryAccess ? 0 : 64, hipSuccess;
}
hipError_t hipDeviceEnablePeerAccess(int index, unsigned) {
  if (index == current_device || peers == Peers::refused) return hipErrorUnknown;
  return index % 2 == 0 ? hipSuccess : hipErrorPeerAccessAlreadyEnabled;
}
hipError_t hipGetLastError() { return hipSuccess; }
const char* hipGetErrorString(hipError_t) { return "the stand-in refuses"; }

hipError_t hipMalloc(void** memory, std::size_t bytes) {
  if (fails_now()) return hipErrorUnknown;
  const int file = memfd_create("softgpu", MFD_CLOEXEC);
  if (ftruncate(file, static_cast<off_t>(bytes)) != 0) return close(file), hipErrorUnknown;
  const hipError_t code = map(memory, file, MAP_SHARED);
  if (code == hipSuccess) std::memset(*memory, 0xdd, bytes);  // a GPU's is not zero either
  return code;
}

hipError_t hipExtMallocWithFlags(void** memory, std::size_t bytes, unsigned) { return hipMalloc(memory, bytes); }

hipError_t hipFree(void* memory) {
  const std::scoped_lock lock{mutex};
  const Allocation allocation = allocations.at(number_of(memory));
  allocations.erase(number_of(memory));
  munmap(memory, allocation.bytes), close(allocation.file);
  return --live_objects, ++frees, hipSuccess;
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* memory) {
  const std::scoped_lock lock{mutex};
  return *handle = {getpid(), allocations.at(number_of(memory)).file, {}}, hipSuccess;
}

hipError_t hipIpcOpenMemHandle(void** memory, hipIpcMemHandle_t handle, unsigned) {
  if (fails_now() || handle.process == getpid() || peers == Peers::refused) return hipErrorUnknown;
  const int file = open(fmt::format("/proc/{}/fd/{}", handle.process, handle.file).c_str(), O_RDWR | O_CLOEXEC);
  return map(memory, file, peers == Peers::writes_lost ? MAP_PRIVATE : MAP_SHARED);
}

hipError_t hipIpcCloseMemHandle(void* memory) { return hipFree(memory); }

hipError_t hipHostRegister(void*, std::size_t, unsigned) {
  return fails_now() ? hipErrorUnknown : (++live_objects, hipSuccess);
}
hipError_t hipHostUnregister(void*) { return --live_objects, ++frees, hipSuccess; }
hipError_t hipHostGetDevicePointer(void** address, void* memory, unsigned) { return *address = memory, hipSuccess; }
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* memory) {
  return *attributes = {memory, 0}, hipSuccess;
}
