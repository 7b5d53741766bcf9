#include <sys/mman.h>

#include <cstring>

#include "sdma/memory.hpp"

namespace softsdma {

void* allocate(std::size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
void release(void* memory, std::size_t bytes) { munmap(memory, bytes); }
void copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

}  // namespace softsdma
