// CUDA as a platform: a thread group is a block. host.hpp documents the members.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/codec.hpp"
#include "tutti/detail/platform/gpu_packs.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

struct Cuda {
  template <class Scalar>
  using Lanes = Scalar;

  static constexpr int kPackBytes = 16;
  static constexpr int kLoadsInFlight = 4;
  static constexpr int kLanes = 32;
  static constexpr bool kOnHost = false;

  // Users' blocks may have several dimensions, and their warps must be whole.

  struct Block {
    static TUTTI_DEVICE int thread() {
      return static_cast<int>((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
    }
    static TUTTI_DEVICE int threads() { return static_cast<int>(blockDim.x * blockDim.y * blockDim.z); }
    static TUTTI_DEVICE bool all(bool value) { return __syncthreads_and(value); }
    static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) {
      __shared__ std::uint64_t shared;  // NOLINT(bugprone-dynamic-static-initializers): it has no initializer
      __syncthreads();                  // all have read the last one
      if (thread() == 0) shared = value;
      __syncthreads();
      return shared;
    }
  };
  struct Warp {
    static TUTTI_DEVICE int thread() { return Block::thread() % threads(); }
    static TUTTI_DEVICE int threads() { return 32; }
    static TUTTI_DEVICE bool all(bool value) { return __syncwarp(), __all_sync(~0U, value); }
    static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) { return __syncwarp(), __shfl_sync(~0U, value, 0); }
  };

  static TUTTI_DEVICE int block() { return static_cast<int>(blockIdx.x); }
  static TUTTI_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  static TUTTI_DEVICE int threads() { return static_cast<int>(blockDim.x); }
  static TUTTI_DEVICE bool all(bool value) { return __syncthreads_and(value); }
  /// The shuffle shows the compiler that a warp's lanes agree on it, which spares every vote a test for divergence.
  static TUTTI_DEVICE std::uint32_t warp() { return __shfl_sync(~0U, threadIdx.x / kLanes, 0); }
  static TUTTI_DEVICE std::uint32_t vote(bool value) { return __ballot_sync(~0U, value); }
  static TUTTI_DEVICE std::uint32_t of_lane(std::uint32_t value, std::uint32_t lane) {
    return __shfl_sync(~0U, value, static_cast<int>(lane));
  }
  static TUTTI_DEVICE std::uint32_t lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }
  static TUTTI_DEVICE int count_bits(std::uint32_t bits) { return __popc(bits); }

  template <class T>
  struct Shared {
    TUTTI_DEVICE T& get() {
      __shared__ T shared;  // NOLINT(bugprone-dynamic-static-initializers): it has no initializer
      return shared;
    }
  };
  /// The value of the thread whose index differs by the bits of `mask`, which is below `kLanes`.
  template <class T>
  static TUTTI_DEVICE T trade(T value, int mask) {
    return __shfl_xor_sync(~0U, value, mask);
  }

  // Programmatic dependent launch, from Hopper on.

  static TUTTI_DEVICE void await_last_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }
  /// The next kernels may start as soon as all blocks have exited, while their last stores are still on the way.
  static TUTTI_DEVICE void flush_stores() { __threadfence(); }

  // NOLINTBEGIN(readability-non-const-parameter): the instructions write through these pointers
  // System scope: the other side is a CPU, a NIC or another GPU.

  static TUTTI_DEVICE std::uint64_t load_relaxed(const std::uint64_t* at) {
    std::uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    return value;
  }
  static TUTTI_DEVICE std::uint64_t load_acquire(const std::uint64_t* at) {
    std::uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    return value;
  }
  static TUTTI_DEVICE void store_relaxed(std::uint64_t* at, std::uint64_t value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
  }
  static TUTTI_DEVICE void store_release(std::uint64_t* at, std::uint64_t value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
  }

  static TUTTI_DEVICE void add_release(std::uint64_t* at, std::uint64_t value) {
    asm volatile("red.release.sys.global.add.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
  }
  static TUTTI_DEVICE std::uint64_t peek_two(const std::uint64_t* at) {
    std::uint64_t first;
    std::uint64_t second;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(at) : "memory");
    return first + second;
  }
  static TUTTI_DEVICE void acquire_peeked() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

  // No fences: the end of one kernel orders its writes before the start of the next.

  static TUTTI_DEVICE std::uint64_t exchange(std::uint64_t* at, std::uint64_t value) {
    return atomicExch(reinterpret_cast<unsigned long long*>(at), value);
  }
  static TUTTI_DEVICE std::uint64_t fetch_add(std::uint64_t* at, std::uint64_t value) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(at), value);
  }
  static TUTTI_DEVICE std::uint64_t fetch_xor(std::uint64_t* at, std::uint64_t value) {
    return atomicXor(reinterpret_cast<unsigned long long*>(at), value);
  }
  static TUTTI_DEVICE void raise_to(std::uint64_t* at, std::uint64_t value) {
    asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
  }
  /// After a barrier, it does the work of `flush_stores` for the block.
  static TUTTI_DEVICE void hand_over(std::uint64_t* at, std::uint64_t value) {
    asm volatile("red.release.gpu.global.add.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
  }
  static TUTTI_DEVICE std::uint64_t take_over(const std::uint64_t* at) { return load_relaxed(at); }
  static TUTTI_DEVICE void order_calls() {}
  // NOLINTEND(readability-non-const-parameter)

  static TUTTI_DEVICE float square_root(float value) { return __fsqrt_rn(value); }

  static TUTTI_DEVICE bool any_in_lockstep(bool value) { return value; }

  /// The latency of each load paces a short wait. A long one must leave the memory's bandwidth to the model.
  static TUTTI_DEVICE void relax(std::uint64_t polls) {
    if (polls > 32) __nanosleep(static_cast<unsigned>(least<std::uint64_t>(8 * polls, 2000)));
  }

  template <class Wire>
  static TUTTI_DEVICE Wire load_words(const std::byte* from) {
    Wire words;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words.part[0]), "=l"(words.part[1])
                 : "l"(from)
                 : "memory");
    return words;
  }
  template <class Wire>
  static TUTTI_DEVICE void store_words(std::byte* to, const Wire& words) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(words.part[0]), "l"(words.part[1])
                 : "memory");
  }

  template <class Value>
  static TUTTI_DEVICE Value load_aligned(const std::byte* from) {
    const uint4 words = *reinterpret_cast<const uint4*>(from);
    return __builtin_bit_cast(Value, words);
  }
  template <class Value>
  static TUTTI_DEVICE void store_aligned(std::byte* to, const Value& value) {
    const auto words = __builtin_bit_cast(uint4, value);
    asm("st.global.wb.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
        : "memory");
  }
  template <class Value>
  static TUTTI_DEVICE Value load_buffer(const std::byte* from, std::uint32_t valid) {
    const uint4 words = Packs::whole(from, valid) ? load_aligned<uint4>(from) : Packs::load_pieces(from, valid);
    return __builtin_bit_cast(Value, words);
  }
  template <class Value>
  static TUTTI_DEVICE void store_buffer(std::byte* to, const Value& value, std::uint32_t valid) {
    const auto words = __builtin_bit_cast(uint4, value);
    Packs::whole(to, valid) ? store_aligned(to, words) : Packs::store_pieces(to, words, valid);
  }

 private:
  using Packs = GpuPacks<uint4>;
};

// The hardware's 16-bit conversions round as Minifloat does and give the same NaN. Its 8-bit ones lose infinities.

template <>
struct Codec<Cuda, bf16> {
  static TUTTI_DEVICE void unpack(std::uint32_t word, float* to) {
    to[0] = as<float>(word << 16), to[1] = as<float>(word & 0xffff0000);
  }
  static TUTTI_DEVICE std::uint32_t pack(const float* from) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(from[0], from[1]);
    return __builtin_bit_cast(std::uint32_t, pair);
  }
  static TUTTI_DEVICE std::uint32_t add(std::uint32_t a, std::uint32_t b) {
    const __nv_bfloat162_raw sum = __hadd2_rn(__nv_bfloat162{__builtin_bit_cast(__nv_bfloat162_raw, a)},
                                              __builtin_bit_cast(__nv_bfloat162_raw, b));
    return __builtin_bit_cast(std::uint32_t, sum);
  }
};

template <>
struct Codec<Cuda, f16> {
  static TUTTI_DEVICE void unpack(std::uint32_t word, float* to) {
    const __half2 pair{__builtin_bit_cast(__half2_raw, word)};
    to[0] = __low2float(pair), to[1] = __high2float(pair);
  }
  static TUTTI_DEVICE std::uint32_t pack(const float* from) {
    const __half2_raw pair = __floats2half2_rn(from[0], from[1]);
    return __builtin_bit_cast(std::uint32_t, pair);
  }
  static TUTTI_DEVICE std::uint32_t add(std::uint32_t a, std::uint32_t b) {
    const __half2_raw sum = __hadd2_rn(__half2{__builtin_bit_cast(__half2_raw, a)}, __builtin_bit_cast(__half2_raw, b));
    return __builtin_bit_cast(std::uint32_t, sum);
  }
};

}  // namespace tutti::detail
