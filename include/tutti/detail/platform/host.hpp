// The host as a platform: a thread group of one, which does the work of all of a call's blocks in turn.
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

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace tutti::detail {  // NOLINT(modernize-concat-nested-namespaces)

#ifdef __SANITIZE_THREAD__
/// TSan has no fences, so this stands for them, whatever the instruction set.
inline int tsan_fence = 0;
#endif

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
  /// What one lane of a GPU has of a tile.
  using Quad = Vector<std::uint32_t, 16>::Type;

  static constexpr int kPackBytes = 4 * kRegisterBytes;
  static constexpr int kLoadsInFlight = 1;
  /// The threads that share a tile.
  static constexpr int kLanes = 1;
  /// One thread does the work of a whole grid.
  static constexpr bool kOnHost = true;

  // The groups of users' kernels.

  using Warp = OneThread;
  using Block = OneThread;

  // A collective's thread group.

  static TUTTI_DEVICE int block() { return 0; }
  static TUTTI_DEVICE int thread() { return 0; }
  static TUTTI_DEVICE int threads() { return 1; }
  /// A barrier that also tells whether all threads passed `true`.
  static TUTTI_DEVICE bool all(bool value) { return value; }
  /// Which of the group's sets of lanes this thread is in.
  static TUTTI_DEVICE std::uint32_t warp() { return 0; }
  /// A bit for each of the lanes that pass `true`.
  static TUTTI_DEVICE std::uint32_t vote(bool value) { return value; }
  /// The place of the lowest that is set.
  static TUTTI_DEVICE std::uint32_t lowest_bit(std::uint32_t bits) { return __builtin_ctz(bits); }

  /// A T of which the group has one. On a GPU all of a kernel's are the same one.
  template <class T>
  struct Shared {
    TUTTI_DEVICE T& get() { return value; }
    T value;
  };

  /// A kernel may start while the one before it on its stream is ending, and touches no memory until this has returned.
  /// It never lets the next one start early: engines' kernels trust, as they may behind NCCL's, that it has ended.
  static TUTTI_DEVICE void await_last_kernel() {}
  static TUTTI_DEVICE void flush_stores() {}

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
  static TUTTI_DEVICE std::uint64_t fetch_xor(std::uint64_t* at, std::uint64_t value) {
    return __atomic_fetch_xor(at, value, __ATOMIC_RELAXED);
  }
  /// An add that ends a kernel, and a load that starts the next.
  static TUTTI_DEVICE void hand_over(std::uint64_t* at, std::uint64_t value) { add_release(at, value); }
  static TUTTI_DEVICE std::uint64_t take_over(const std::uint64_t* at) { return load_acquire(at); }
  /// Orders what the rank does before and after a call against the call's tiles, as the ends of a GPU's kernel do.
  static TUTTI_DEVICE void order_calls(int order = __ATOMIC_ACQ_REL) {
#ifdef __SANITIZE_THREAD__
    __atomic_fetch_add(&tsan_fence, 0, order);
#else
    __atomic_thread_fence(order);
#endif
  }
  // NOLINTEND(readability-non-const-parameter)

  /// Correctly rounded.
  static TUTTI_DEVICE float square_root(float value) { return __builtin_sqrtf(value); }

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

  // Packs of a ring, whose words are each read and written whole. The sanitizer would take that for a race.

  template <class Wire>
  [[gnu::no_sanitize("thread")]] static TUTTI_DEVICE Wire load_words(const std::byte* from) {
    Wire words;
    using Part = std::remove_cvref_t<decltype(words.part[0])>;
    TUTTI_UNROLL
    for (int i = 0; i < Wire::kCount; ++i) words.part[i] = reinterpret_cast<const volatile Part*>(from)[i];
    return words;
  }
  template <class Wire>
  [[gnu::no_sanitize("thread")]] static TUTTI_DEVICE void store_words(std::byte* to, const Wire& words) {
    using Part = std::remove_cvref_t<decltype(words.part[0])>;
    TUTTI_UNROLL
    for (int i = 0; i < Wire::kCount; ++i) reinterpret_cast<volatile Part*>(to)[i] = words.part[i];
  }
  static TUTTI_DEVICE bool has_top_bit(Lanes<std::uint64_t> words) {
#ifdef __AVX2__
    return _mm256_movemask_pd(as<double>(words)) != 0;
#else
    return (words[0] | words[1]) >> 63;
#endif
  }

  // Packs of a caller's buffer: whole and aligned ones, and those at any alignment with `valid` bytes left.

  template <class Value>
  static TUTTI_DEVICE Value load_aligned(const std::byte* from) {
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
  static TUTTI_DEVICE void store_aligned(std::byte* to, const Value& value) {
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
      TUTTI_UNROLL
      for (int i = 0; i < Value::kCount; ++i)
        store_aligned(padded + i * sizeof padded / Value::kCount,
                      Pack<std::remove_cvref_t<decltype(Value::part[0])>, 1>{});
      if (valid != 0) __builtin_memcpy(padded, from, valid);
      from = padded;
    }
    return load_aligned<Value>(from);
  }
  template <class Value>
  static TUTTI_DEVICE void store_buffer(std::byte* to, const Value& value, std::uint32_t valid) {
    if (valid >= sizeof(Value)) return store_aligned(to, value);
    if (valid == sizeof(Value) - 16) return store_end_of_tile(to, value);
    std::byte padded[sizeof(Value)];
    store_aligned(padded, value);
    __builtin_memcpy(to, padded, valid);
  }

 private:
  /// All but the last 16 bytes.
  template <class Value>
  static TUTTI_DEVICE void store_end_of_tile(std::byte* to, const Value& value) {
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) {
      const auto part = as<std::uint64_t>(value.part[i]);
      if (i + 1 < Value::kCount) {
        __builtin_memcpy(to + i * sizeof part, &part, sizeof part);
      } else if constexpr (sizeof part > 16) {
        const auto half = __builtin_shufflevector(part, part, 0, 1);
        __builtin_memcpy(to + i * sizeof part, &half, sizeof half);
      }
    }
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
