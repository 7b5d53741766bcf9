// One kernel for each member of the platform that orders memory, so that `check` can read its instructions alone.

#include <cstdint>

#include "tutti/detail/platform/native.hpp"
#include "tutti/detail/protocol/sdma.hpp"

using tutti::detail::Native;

namespace {

template <class Coop>
TUTTI_DEVICE void agree(std::uint64_t* cell) {
  cell[Coop::thread()] = Coop::share(Coop::all(Native::fetch_add(cell, 1) != 0));
}

}  // namespace

extern "C" {
__global__ void load_relaxed(const std::uint64_t* cell, std::uint64_t* out) { *out = Native::load_relaxed(cell); }
__global__ void load_acquire(const std::uint64_t* cell, std::uint64_t* out) { *out = Native::load_acquire(cell); }
__global__ void peek(const std::uint64_t* cell, std::uint64_t* out) {
  const std::uint64_t value = Native::peek_two(cell);
  Native::acquire_peeked();
  *out = value;
}
__global__ void store_relaxed(std::uint64_t* cell) { Native::store_relaxed(cell, 1); }
__global__ void store_release(std::uint64_t* cell, std::uint64_t* data) { *data = 1, Native::store_release(cell, 1); }
__global__ void add_release(std::uint64_t* cell, std::uint64_t* data) { *data = 1, Native::add_release(cell, 1); }
__global__ void release_after_load(std::uint64_t* cell) {
  if (Native::load_relaxed(cell + 1) == 0) Native::add_release(cell, 1);
}
__global__ void ring_sdma(tutti::detail::sdma::Queue* queue, std::uint64_t* taken, std::byte* to, std::byte* from) {
  tutti::detail::sdma::Submission<Native>{*queue, taken, {to, from, 1}}.advance([](std::uint64_t) { return true; });
}
__global__ void block(std::uint64_t* cell) { agree<Native::Block>(cell); }
__global__ void warp(std::uint64_t* cell) { agree<Native::Warp>(cell); }
}
