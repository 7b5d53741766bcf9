// CUDA as a platform: a thread group is a block, which serves one context. host.hpp documents the members.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/codec.hpp"
#include "tutti/detail/platform/deferred.hpp"
#include "tutti/detail/platform/gpu_packs.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

struct Cuda {
  template <class Scalar>
  using Lanes = Scalar;

  static constexpr int kPackBytes = 16;
  static constexpr int kLoadsInFlight = 4;
  static constexpr int kFewestThreads = 32;
  static constexpr bool kOneGroup = false;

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

  static TUTTI_DEVICE int group() { return static_cast<int>(blockIdx.x); }
  static TUTTI_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  static TUTTI_DEVICE int threads() { return static_cast<int>(blockDim.x); }
  static TUTTI_DEVICE bool all(bool value) { return __syncthreads_and(value); }
  static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) {
    __shared__ std::uint64_t shared;  // NOLINT(bugprone-dynamic-static-initializers): it has no initializer
    if (thread() == 0) shared = value;
    __syncthreads();
    return shared;
  }

  template <class T>
  struct Shared {
    TUTTI_DEVICE T& get() {
      __shared__ T shared;  // NOLINT(bugprone-dynamic-static-initializers): it has no initializer
      return shared;
    }
  };
  /// The value of the thread whose index differs by the bits of `mask`, which is below `kFewestThreads`.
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
  static TUTTI_DEVICE void increment(std::uint64_t* at) { fetch_add(at, 1); }
  static TUTTI_DEVICE void hand_over(std::uint64_t* at, std::uint64_t value) { exchange(at, value); }
  // NOLINTEND(readability-non-const-parameter)

  static TUTTI_DEVICE int lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }
  static TUTTI_DEVICE float square_root(float value) { return __fsqrt_rn(value); }
  static TUTTI_DEVICE void settle(float& value) { asm volatile("" : "+f"(value)); }

  static TUTTI_DEVICE bool any_in_lockstep(bool value) { return value; }

  /// The latency of each load paces a wait well enough.
  static TUTTI_DEVICE void relax(std::uint64_t) {}

  template <class Value>
  static TUTTI_DEVICE Value load_slot(const std::byte* from) {
    uint4 words;
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(from)
                 : "memory");
    return __builtin_bit_cast(Value, words);
  }
  template <class Value>
  static TUTTI_DEVICE void store_slot(std::byte* to, const Value& value) {
    const auto words = __builtin_bit_cast(uint4, value);
    asm("st.global.wb.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
        : "memory");
  }
  template <class Value>
  static TUTTI_DEVICE Value load_buffer(const std::byte* from, std::uint32_t valid) {
    const uint4 words =
        Packs::whole(from, valid) ? *reinterpret_cast<const uint4*>(from) : Packs::load_pieces(from, valid);
    return __builtin_bit_cast(Value, words);
  }
  template <class Value>
  static TUTTI_DEVICE void store_buffer(std::byte* to, const Value& value, std::uint32_t valid) {
    const auto words = __builtin_bit_cast(uint4, value);
    Packs::whole(to, valid) ? store_slot(to, words) : Packs::store_pieces(to, words, valid);
  }

 private:
  using Packs = GpuPacks<uint4>;
};

#if __CUDA_ARCH__ >= 800
/// A warp that waits for one of its loads often waits for all, and the compiler may even wait at once, to move the
/// value to other registers. So this one goes to shared memory. Only the first warp's threads can have one, each.
template <class Value>
class Deferred<Cuda, Value> {
 public:
  static TUTTI_DEVICE void ask(const std::byte* from) {
    const auto to = static_cast<unsigned>(__cvta_generic_to_shared(&place()));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  }
  static TUTTI_DEVICE void set(const Value& value) { place() = __builtin_bit_cast(uint4, value); }
  static TUTTI_DEVICE Value get() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    return __builtin_bit_cast(Value, place());
  }

 private:
  static TUTTI_DEVICE uint4& place() { return Cuda::Shared<uint4[Cuda::kFewestThreads]>{}.get()[Cuda::thread()]; }
};
#endif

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
