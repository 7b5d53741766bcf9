// What depends on the processor: spinning, and copying as DMA does.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

// ThreadSanitizer cannot see streaming stores.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define SOFTNIC_STREAMS
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#undef SOFTNIC_STREAMS
#endif
#endif
#endif

namespace nic {

constexpr std::size_t kPacketBytes = 4096;

inline void relax() {
#ifdef __x86_64__
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

#ifdef SOFTNIC_STREAMS
// Like DMA, it leaves no lines in this core's cache. It asks early for the next packet, because the hardware
// prefetcher stops at page ends.
[[gnu::target("avx2")]] inline void stream_packet(char* to, const char* from, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 32) {
    if (at % 64 == 0) _mm_prefetch(from + at + kPacketBytes, _MM_HINT_T1);
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at)));
  }
}
#endif

/// A reader may poll the data itself, in an order that ThreadSanitizer cannot see. So it is not shown these writes.
[[gnu::no_sanitize("thread")]] inline void store_word_unseen(char* to, std::uint64_t word) {
  *reinterpret_cast<volatile std::uint64_t*>(to) = word;
}

/// An aligned word may be a signal, so it is stored whole and after all that came before.
inline void copy_packet(char* to, const char* from, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(to);
  if (bytes == 8 && address % 8 == 0) {
    std::uint64_t word = 0;
    std::memcpy(&word, from, sizeof word);
    std::atomic_ref{*reinterpret_cast<std::uint64_t*>(to)}.store(word, std::memory_order_release);
    return;
  }
#ifdef SOFTNIC_STREAMS
  if (bytes >= 512 && bytes % 32 == 0 && address % 32 == 0 && __builtin_cpu_supports("avx2")) {
    stream_packet(to, from, bytes);
    return;
  }
#endif
  if (bytes % 512 != 0 || address % 512 != 0) return void(std::memcpy(to, from, bytes));
  for (std::uint64_t at = 0, word = 0; at < bytes; at += sizeof word)
    std::memcpy(&word, from + at, sizeof word), store_word_unseen(to + at, word);
}

/// Orders streaming stores before later ones, which a release store alone does not.
inline void finish_copy() {
#ifdef SOFTNIC_STREAMS
  _mm_sfence();
#endif
}

}  // namespace nic
