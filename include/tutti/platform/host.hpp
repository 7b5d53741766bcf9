// The host as a platform: a thread group of one, which serves all of a call's contexts in turn.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/dtype.hpp"
#include "tutti/platform/pack.hpp"

#ifdef __F16C__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace tutti::detail {

// Each instruction set gets names of its own, so that code compiled for one never stands in for another's.
#ifdef __AVX2__
inline namespace avx2 {
#else
inline namespace baseline {
#endif

struct Host {
  static constexpr int kPackBytes = 128;
  static constexpr int kLoadsInFlight = 1;
  static constexpr int kFewestThreads = 1;
  static constexpr bool kOneGroup = true;

  // The thread group.

  static TUTTI_DEVICE int group() { return 0; }
  static TUTTI_DEVICE int thread() { return 0; }
  static TUTTI_DEVICE int threads() { return 1; }
  /// A barrier that also tells whether all threads passed `true`.
  static TUTTI_DEVICE bool all(bool value) { return value; }
  /// Gives all threads the value of thread 0. Once a kernel.
  static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) { return value; }

  // NOLINTBEGIN(readability-non-const-parameter): the builtins write through these pointers
  // Words shared with the proxy and with peers.

  static TUTTI_DEVICE std::uint64_t load_relaxed(const std::uint64_t* at) {
    return __atomic_load_n(at, __ATOMIC_RELAXED);
  }
  static TUTTI_DEVICE std::uint64_t load_acquire(const std::uint64_t* at) {
    return __atomic_load_n(at, __ATOMIC_ACQUIRE);
  }
  static TUTTI_DEVICE void store_relaxed(std::uint64_t* at, std::uint64_t value) {
    __atomic_store_n(at, value, __ATOMIC_RELAXED);
  }
  static TUTTI_DEVICE void store_release(std::uint64_t* at, std::uint64_t value) {
    __atomic_store_n(at, value, __ATOMIC_RELEASE);
  }

  // Words that pass from one kernel to the next.

  static TUTTI_DEVICE std::uint64_t exchange(std::uint64_t* at, std::uint64_t value) {
    return __atomic_exchange_n(at, value, __ATOMIC_ACQUIRE);
  }
  static TUTTI_DEVICE void increment(std::uint64_t* at) { store_relaxed(at, load_relaxed(at) + 1); }
  static TUTTI_DEVICE void hand_over(std::uint64_t* at, std::uint64_t value) { store_release(at, value); }
  // NOLINTEND(readability-non-const-parameter)

  /// One step of a wait that has lasted `polls` steps: spin, then share the core, then leave it.
  static TUTTI_DEVICE void relax(std::uint64_t polls) {
    if (polls > (1 << 19)) {
      usleep(50);
    } else if (polls > 64) {
      sched_yield();
    } else {
#ifdef __x86_64__
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
    }
  }

  // Packs. A slot always has room for a whole one; a caller's buffer has `valid` bytes left, at any alignment.

  template <class Value>
  static TUTTI_DEVICE Value load_slot(const std::byte* from) {
    return load_buffer<Value>(from, sizeof(Value));
  }
  template <class Value>
  static TUTTI_DEVICE void store_slot(std::byte* to, const Value& value) {
    store_buffer(to, value, sizeof(Value));
  }
  template <class Value>
  static TUTTI_DEVICE Value load_buffer(const std::byte* from, std::uint32_t valid) {
    Value value;
    if (valid >= sizeof value) {
      __builtin_memcpy(&value, from, sizeof value);
    } else {
      value = Value{};
      __builtin_memcpy(static_cast<void*>(&value), from, valid);
    }
    return value;
  }
  template <class Value>
  static TUTTI_DEVICE void store_buffer(std::byte* to, const Value& value, std::uint32_t valid) {
    if (valid >= sizeof value) {
      __builtin_memcpy(to, &value, sizeof value);
    } else {
      __builtin_memcpy(to, &value, valid);
    }
  }

  /// Converts every lane, rounding to nearest even. A NaN to be narrowed must already be the one NaN.
  template <class To, class From, int Width>
  static TUTTI_DEVICE Pack<To, Width> convert(const Pack<From, Width>& from) {
    return convert_lanes<To>(from);
  }

#if defined(__F16C__) || defined(__aarch64__)
  template <std::same_as<float> To, int Width>
    requires(Width % 8 == 0)
  static TUTTI_DEVICE Pack<float, Width> convert(const Pack<f16, Width>& from) {
    Pack<float, Width> to;
    for (int i = 0; i < Width; i += 8) {
#ifdef __F16C__
      _mm256_storeu_ps(to.lane + i,
                       _mm256_cvtph_ps(load_slot<__m128i>(reinterpret_cast<const std::byte*>(from.lane + i))));
#else
      const auto halves = load_slot<float16x8_t>(reinterpret_cast<const std::byte*>(from.lane + i));
      vst1q_f32(to.lane + i, vcvt_f32_f16(vget_low_f16(halves)));
      vst1q_f32(to.lane + i + 4, vcvt_high_f32_f16(halves));
#endif
    }
    return to;
  }

  template <std::same_as<f16> To, int Width>
    requires(Width % 8 == 0)
  static TUTTI_DEVICE Pack<f16, Width> convert(const Pack<float, Width>& from) {
    Pack<f16, Width> to;
    for (int i = 0; i < Width; i += 8) {
#ifdef __F16C__
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from.lane + i), _MM_FROUND_TO_NEAREST_INT);
#else
      const float16x8_t halves =
          vcvt_high_f16_f32(vcvt_f16_f32(vld1q_f32(from.lane + i)), vld1q_f32(from.lane + i + 4));
#endif
      store_slot(reinterpret_cast<std::byte*>(to.lane + i), halves);
    }
    return to;
  }
#endif
};

}  // inline namespace
}  // namespace tutti::detail
