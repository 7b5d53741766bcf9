// HIP on AMD GPUs as a platform: a thread group is a block. host.hpp documents the members.
//
// Conversions are the portable ones, which the host's tests check bit for bit. AMD's instructions keep a NaN's payload,
// and gfx942's 8-bit floats are not the Open Compute Project's.
#pragma once

#include <hip/hip_runtime.h>

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/codec.hpp"
#include "tutti/detail/platform/gpu_packs.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

struct Hip {
  template <class Scalar>
  using Lanes = Scalar;

  static constexpr int kPackBytes = 16;
  static constexpr int kLoadsInFlight = 4;
  static constexpr int kLanes = 32;
  static constexpr bool kOnHost = false;

  // NOLINTBEGIN(readability-static-accessed-through-instance): HIP's threadIdx.x is one
  // Users' blocks may have several dimensions, and their warps must be whole.

  struct Block {
    static TUTTI_DEVICE int thread() {
      return static_cast<int>((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
    }
    static TUTTI_DEVICE int threads() { return static_cast<int>(blockDim.x * blockDim.y * blockDim.z); }
    static TUTTI_DEVICE bool all(bool value) { return all_of_block(value, thread(), threads()); }
    static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) {
      __shared__ std::uint64_t shared;  // NOLINT(bugprone-dynamic-static-initializers): it has no initializer
      synchronize_block();              // all have read the last one
      if (thread() == 0) shared = value;
      __syncthreads();
      return shared;
    }
  };
  /// A wavefront, of 64 or 32 threads. They run in lockstep, so one must never spin on another's progress.
  struct Warp {
    static TUTTI_DEVICE int thread() { return Block::thread() % threads(); }
    static TUTTI_DEVICE int threads() { return warpSize; }
    static TUTTI_DEVICE bool all(bool value) { return synchronize_warp(), all_of_warp(value); }
    static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) {
      return synchronize_warp(), __shfl(static_cast<unsigned long long>(value), 0);
    }
  };

  static TUTTI_DEVICE int block() { return static_cast<int>(blockIdx.x); }
  static TUTTI_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  static TUTTI_DEVICE int threads() { return static_cast<int>(blockDim.x); }
  static TUTTI_DEVICE bool all(bool value) { return all_of_block(value, thread(), threads()); }
  /// A wavefront of 64 works on two tiles.
  static TUTTI_DEVICE std::uint32_t warp() { return threadIdx.x / kLanes; }
  static TUTTI_DEVICE std::uint32_t vote(bool value) {
    return static_cast<std::uint32_t>(__ballot(value) >> (thread() % warpSize / kLanes * kLanes));
  }
  static TUTTI_DEVICE std::uint32_t of_lane(std::uint32_t value, std::uint32_t lane) {
    return __shfl(value, static_cast<int>(lane), kLanes);
  }
  static TUTTI_DEVICE std::uint32_t lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }
  static TUTTI_DEVICE int count_bits(std::uint32_t bits) { return static_cast<int>(__popc(bits)); }
  // NOLINTEND(readability-static-accessed-through-instance)

  template <class T>
  struct Shared {
    TUTTI_DEVICE T& get() {
      __shared__ T shared;  // NOLINT(bugprone-dynamic-static-initializers): it has no initializer
      return shared;
    }
  };
  template <class T>
  static TUTTI_DEVICE T trade(T value, int mask) {
    return __shfl_xor(value, mask);
  }

  static TUTTI_DEVICE void await_last_kernel() {}
  static TUTTI_DEVICE void flush_stores() {}

  // NOLINTBEGIN(readability-non-const-parameter): the builtins write through these pointers
  // System scope: the other side is a CPU, a NIC or another GPU.

  static TUTTI_DEVICE std::uint64_t load_relaxed(const std::uint64_t* at) {
    return __hip_atomic_load(global(at), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  }
  static TUTTI_DEVICE std::uint64_t load_acquire(const std::uint64_t* at) {
    return __hip_atomic_load(global(at), __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
  }
  static TUTTI_DEVICE void store_relaxed(std::uint64_t* at, std::uint64_t value) {
    __hip_atomic_store(global(at), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  }
  static TUTTI_DEVICE void store_release(std::uint64_t* at, std::uint64_t value) {
    release(), store_relaxed(at, value);
  }

  static TUTTI_DEVICE void add_release(std::uint64_t* at, std::uint64_t value) {
    release(), __hip_atomic_fetch_add(global(at), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  }
  static TUTTI_DEVICE std::uint64_t peek_two(const std::uint64_t* at) {
    return load_relaxed(at) + load_relaxed(at + 1);
  }
  static TUTTI_DEVICE void acquire_peeked() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }  // "" is the system

  // No fences: the end of one kernel orders its writes before the start of the next.

  static TUTTI_DEVICE std::uint64_t exchange(std::uint64_t* at, std::uint64_t value) {
    return __hip_atomic_exchange(global(at), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  static TUTTI_DEVICE std::uint64_t fetch_add(std::uint64_t* at, std::uint64_t value) {
    return __hip_atomic_fetch_add(global(at), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  static TUTTI_DEVICE std::uint64_t fetch_xor(std::uint64_t* at, std::uint64_t value) {
    return __hip_atomic_fetch_xor(global(at), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  static TUTTI_DEVICE void raise_to(std::uint64_t* at, std::uint64_t value) {
    __hip_atomic_fetch_max(global(at), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  static TUTTI_DEVICE void hand_over(std::uint64_t* at, std::uint64_t value) { fetch_add(at, value); }
  static TUTTI_DEVICE std::uint64_t take_over(const std::uint64_t* at) { return load_relaxed(at); }
  static TUTTI_DEVICE void order_calls() {}
  // NOLINTEND(readability-non-const-parameter)

  static TUTTI_DEVICE float square_root(float value) { return __builtin_sqrtf(value); }

  static TUTTI_DEVICE bool any_in_lockstep(bool value) { return __ballot(value) != 0; }

  /// Leaves the compute unit to the other wavefronts: for a few dozen cycles, or in a long wait for a microsecond.
  static TUTTI_DEVICE void relax(std::uint64_t polls) {
    polls > 64 ? __builtin_amdgcn_s_sleep(32) : __builtin_amdgcn_s_sleep(1);
  }

  template <class Wire>
  static TUTTI_DEVICE Wire load_words(const std::byte* from) {
    const auto* const words = reinterpret_cast<const std::uint64_t*>(from);
    return {{load_relaxed(words), load_relaxed(words + 1)}};
  }
  template <class Wire>
  static TUTTI_DEVICE void store_words(std::byte* to, const Wire& words) {
    auto* const places = reinterpret_cast<std::uint64_t*>(to);
    store_relaxed(places, words.part[0]), store_relaxed(places + 1, words.part[1]);
  }

  template <class Value>
  static TUTTI_DEVICE Value load_aligned(const std::byte* from) {
    const Quad words = *global(reinterpret_cast<const Quad*>(from));
    return __builtin_bit_cast(Value, words);
  }
  template <class Value>
  static TUTTI_DEVICE void store_aligned(std::byte* to, const Value& value) {
    *global(reinterpret_cast<Quad*>(to)) = __builtin_bit_cast(Quad, value);
  }
  template <class Value>
  static TUTTI_DEVICE Value load_buffer(const std::byte* from, std::uint32_t valid) {
    const Quad words = Packs::whole(from, valid) ? load_aligned<Quad>(from) : Packs::load_pieces(from, valid);
    return __builtin_bit_cast(Value, words);
  }
  template <class Value>
  static TUTTI_DEVICE void store_buffer(std::byte* to, const Value& value, std::uint32_t valid) {
    const auto words = __builtin_bit_cast(Quad, value);
    Packs::whole(to, valid) ? store_aligned(to, words) : Packs::store_pieces(to, words, valid);
  }

 private:
  using Quad = std::uint32_t __attribute__((ext_vector_type(4)));
  using Packs = GpuPacks<Quad>;

  template <class T>
  using Global = T __attribute__((address_space(1)));
  /// Spares an access the test for whether its address is in a block's or a thread's own memory.
  template <class T>
  static TUTTI_DEVICE Global<T>* global(T* at) {
    return (Global<T>*)at;  // NOLINT(modernize-avoid-c-style-cast): no other cast changes the address space
  }

  /// Only GFX9 needs this.
  static TUTTI_DEVICE void await_stores() {
#ifdef __GFX9__
    asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
  }
  /// LLVM can leave out the wait for the cache's write-back when it sees no other access in flight.
  static TUTTI_DEVICE void release() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
    await_stores();
  }
  static TUTTI_DEVICE void synchronize_warp() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
  }
  static TUTTI_DEVICE void synchronize_block() {
    // A barrier lets stores stay in flight, and the wavefront that signals would wait only for its own.
    await_stores();
    __syncthreads();
  }

  static TUTTI_DEVICE bool all_of_warp(bool value) { return __ballot(!value) == 0; }
  /// Not __syncthreads_and, which may leave out the barrier and its fences.
  static TUTTI_DEVICE bool all_of_block(bool value, int thread, int threads) {
    __shared__ bool votes[1024 / kLanes];  // NOLINT(bugprone-dynamic-static-initializers): it has none
    const int lane = thread % Warp::threads();
    const bool vote = all_of_warp(value);
    __syncthreads();  // all have read the last votes
    if (lane == 0) votes[thread / Warp::threads()] = vote;
    synchronize_block();
    return all_of_warp(lane * Warp::threads() >= threads || votes[lane]);
  }
};

}  // namespace tutti::detail
