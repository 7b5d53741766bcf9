#include "leaks/fault_injection.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

#include "softnic/softnic.hpp"

namespace tutti::test {
namespace {

thread_local Resource scarce = Resource::none;
thread_local int requests_left = 0;

// Relaxed: an order made here would hide races from ThreadSanitizer.
constexpr auto kRelaxed = std::memory_order_relaxed;
std::atomic<long> allocations, mapped_bytes;

bool refuses(Resource resource, int error) {
  if (resource != scarce || softnic::in_call() || --requests_left != 0) return false;
  errno = error;
  return true;
}

constexpr std::align_val_t kUsual{__STDCPP_DEFAULT_NEW_ALIGNMENT__};

void* try_allocate(std::size_t bytes, std::align_val_t alignment = kUsual) {
  void* memory = nullptr;
  if (refuses(Resource::heap, ENOMEM) ||
      posix_memalign(&memory, static_cast<std::size_t>(std::max(alignment, kUsual)), std::max(bytes, 1UL)) != 0)
    return nullptr;
  allocations.fetch_add(1, kRelaxed);
  return memory;
}

void* allocate(std::size_t bytes, std::align_val_t alignment = kUsual) {
  if (void* memory = try_allocate(bytes, alignment)) return memory;
  throw std::bad_alloc{};
}

void release(void* memory) {
  if (memory) allocations.fetch_sub(1, kRelaxed);
  std::free(memory);
}

}  // namespace

void refuse(Resource resource, int nth) { scarce = resource, requests_left = nth; }
bool stop_refusing() { return std::exchange(scarce, Resource::none) != Resource::none && requests_left <= 0; }

long live_allocations() { return allocations.load(kRelaxed); }
long live_mapped_bytes() { return mapped_bytes.load(kRelaxed); }

}  // namespace tutti::test

using namespace tutti::test;

// Each form that is in use, since a sanitizer's own do not call the plain one.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) { return allocate(bytes); }
void* operator new[](std::size_t bytes) { return allocate(bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment) { return allocate(bytes, alignment); }
void* operator new[](std::size_t bytes, std::align_val_t alignment) { return allocate(bytes, alignment); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return try_allocate(bytes); }
void* operator new[](std::size_t bytes, const std::nothrow_t&) noexcept { return try_allocate(bytes); }
void operator delete(void* memory) noexcept { release(memory); }
void operator delete[](void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t) noexcept { release(memory); }
void operator delete[](void* memory, std::size_t) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete[](void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { release(memory); }
void operator delete[](void* memory, std::size_t, std::align_val_t) noexcept { release(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" {

decltype(accept4) __real_accept4;
decltype(memfd_create) __real_memfd_create;
decltype(mmap64) __real_mmap64;
decltype(munmap) __real_munmap;
decltype(socket) __real_socket;

int __wrap_accept4(int listener, sockaddr* address, socklen_t* length, int flags) {
  return refuses(Resource::kernel, EMFILE) ? -1 : __real_accept4(listener, address, length, flags);
}

int __wrap_memfd_create(const char* name, unsigned flags) {
  return refuses(Resource::kernel, EMFILE) ? -1 : __real_memfd_create(name, flags);
}

int __wrap_socket(int family, int type, int protocol) {
  return refuses(Resource::kernel, EMFILE) ? -1 : __real_socket(family, type, protocol);
}

void* __wrap_mmap64(void* address, std::size_t bytes, int protection, int flags, int file, off64_t offset) {
  if (refuses(Resource::kernel, ENOMEM)) return MAP_FAILED;
  void* memory = __real_mmap64(address, bytes, protection, flags, file, offset);
  if (memory != MAP_FAILED) mapped_bytes.fetch_add(static_cast<long>(bytes), kRelaxed);
  return memory;
}

int __wrap_munmap(void* address, std::size_t bytes) {
  const int result = __real_munmap(address, bytes);
  if (result == 0) mapped_bytes.fetch_sub(static_cast<long>(bytes), kRelaxed);
  return result;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
