// The host as a platform: a thread group of one, which serves all of a call's contexts in turn.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/platform/codec.hpp"
#include "tutti/detail/platform/one_thread.hpp"
#include "tutti/detail/platform/wait_observer.hpp"
#include "tutti/dtype.hpp"

#if defined(__AVX2__) && defined(__F16C__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace tutti::detail {  // NOLINT(modernize-concat-nested-namespaces)

// Each instruction set gets names of its own, so that code compiled for one never stands in for another's.
#ifdef __AVX2__
inline namespace avx2 {
inline constexpr int kRegisterBytes = 32;
#else
inline namespace baseline {
inline constexpr int kRegisterBytes = 16;
#endif

struct Host {
  template <class Scalar>
  using Lanes = Vector<Scalar, kRegisterBytes>::Type;

  static constexpr int kPackBytes = 4 * kRegisterBytes;
  static constexpr int kLoadsInFlight = 1;
  static constexpr int kFewestThreads = 1;
  static constexpr bool kOneGroup = true;

  // The groups of users' kernels.

  using Warp = OneThread;
  using Block = OneThread;

  // A collective's thread group.

  static TUTTI_DEVICE int group() { return 0; }
  static TUTTI_DEVICE int thread() { return 0; }
  static TUTTI_DEVICE int threads() { return 1; }
  /// A barrier that also tells whether all threads passed `true`.
  static TUTTI_DEVICE bool all(bool value) { return value; }
  /// Gives all threads the value of thread 0. Once a kernel.
  static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) { return value; }

  /// A T of which the group has one. On a GPU all of a kernel's are the same one.
  template <class T>
  struct Shared {
    TUTTI_DEVICE T& get() { return value; }
    T value;
  };

  /// A kernel may start while the one before it on its stream is ending, and touches no memory until this has returned.
  /// It never lets the next one start early: engines' kernels trust, as they may behind NCCL's, that it has ended.
  static TUTTI_DEVICE void await_last_kernel() {}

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

  /// For a word that only this rank's kernels write.
  static TUTTI_DEVICE void add_release(std::uint64_t* at, std::uint64_t value) {
    __atomic_fetch_add(at, value, __ATOMIC_RELEASE);
  }
  /// The sum of an aligned pair of words, by loads that acquire once `acquire_peeked` has followed.
  static TUTTI_DEVICE std::uint64_t peek_two(const std::uint64_t* at) {
    return load_acquire(at) + load_acquire(at + 1);
  }
  static TUTTI_DEVICE void acquire_peeked() {}

  // Words that only this rank's kernels see.

  static TUTTI_DEVICE std::uint64_t exchange(std::uint64_t* at, std::uint64_t value) {
    return __atomic_exchange_n(at, value, __ATOMIC_ACQUIRE);
  }
  static TUTTI_DEVICE std::uint64_t fetch_add(std::uint64_t* at, std::uint64_t value) {
    return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
  }
  /// For a word that one thread holds.
  static TUTTI_DEVICE void increment(std::uint64_t* at) { store_relaxed(at, load_relaxed(at) + 1); }
  static TUTTI_DEVICE void hand_over(std::uint64_t* at, std::uint64_t value) { store_release(at, value); }
  // NOLINTEND(readability-non-const-parameter)

  static TUTTI_DEVICE int lowest_bit(std::uint32_t bits) { return __builtin_ctz(bits); }
  /// Correctly rounded.
  static TUTTI_DEVICE float square_root(float value) { return __builtin_sqrtf(value); }
  /// Keeps the compiler from putting off the work that makes a value, where that matters.
  static TUTTI_DEVICE void settle(Lanes<float>&) {}

  /// Whether any of the threads that run in lockstep with this one passes `true`.
  static TUTTI_DEVICE bool any_in_lockstep(bool value) { return value; }

  /// One step of a wait that has lasted `polls` steps: spin, then share the core, then leave it.
  static TUTTI_DEVICE void relax(std::uint64_t polls) {
    if (polls > 64) WaitObserver::notify();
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
    Value value;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) {
      auto part = std::remove_cvref_t<decltype(value.part[0])>{};
      __builtin_memcpy(&part, from + i * sizeof part, sizeof part);
      value.part[i] = part;
    }
    return value;
  }
  template <class Value>
  static TUTTI_DEVICE void store_slot(std::byte* to, const Value& value) {
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) {
      const auto part = value.part[i];
      __builtin_memcpy(to + i * sizeof part, &part, sizeof part);
    }
  }
  // The last pack goes through a copy, so that the others can stay in registers.
  template <class Value>
  static TUTTI_DEVICE Value load_buffer(const std::byte* from, std::uint32_t valid) {
    std::byte padded[sizeof(Value)];
    if (valid < sizeof padded) [[unlikely]] {
      store_slot(padded, Value{});
      from = static_cast<const std::byte*>(__builtin_memcpy(padded, from, valid));
    }
    return load_slot<Value>(from);
  }
  template <class Value>
  static TUTTI_DEVICE void store_buffer(std::byte* to, const Value& value, std::uint32_t valid) {
    std::byte padded[sizeof(Value)];
    store_slot(valid < sizeof padded ? padded : to, value);
    if (valid < sizeof padded) [[unlikely]]
      __builtin_memcpy(to, padded, valid);
  }
};

}  // inline namespace

// These instructions keep a NaN's payload, so it is made the one NaN first.
#if defined(__AVX2__) && defined(__F16C__)
template <>
struct Codec<Host, f16> {
  using Word = Host::Lanes<std::uint32_t>;
  using Wide = Host::Lanes<float>;

  static TUTTI_DEVICE void unpack(Word word, Wide* to) {
    to[0] = _mm256_cvtph_ps(_mm256_extracti128_si256(as<long long>(word), 0));
    to[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(as<long long>(word), 1));
  }
  static TUTTI_DEVICE Word pack(const Wide* from) {
    const auto narrow = [](Wide wide) {
      return _mm256_cvtps_ph(as<float>(bits_with_one_nan<std::uint32_t>(wide)), _MM_FROUND_TO_NEAREST_INT);
    };
    return as<std::uint32_t>(_mm256_set_m128i(narrow(from[1]), narrow(from[0])));
  }
};
#elif defined(__aarch64__)
template <>
struct Codec<Host, f16> {
  using Word = Host::Lanes<std::uint32_t>;
  using Wide = Host::Lanes<float>;

  static TUTTI_DEVICE void unpack(Word word, Wide* to) {
    to[0] = vcvt_f32_f16(vget_low_f16(vreinterpretq_f16_u32(word)));
    to[1] = vcvt_high_f32_f16(vreinterpretq_f16_u32(word));
  }
  static TUTTI_DEVICE Word pack(const Wide* from) {
    const auto clean = [](Wide wide) { return as<float>(bits_with_one_nan<std::uint32_t>(wide)); };
    return vreinterpretq_u32_f16(vcvt_high_f16_f32(vcvt_f16_f32(clean(from[0])), clean(from[1])));
  }
};
#endif

}  // namespace tutti::detail
