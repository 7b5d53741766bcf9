// A word of memory that the host shares with kernels, NICs and peers.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::detail {

inline std::atomic_ref<std::uint64_t> shared(std::uint64_t& word) { return std::atomic_ref{word}; }
inline std::uint64_t acquire(std::uint64_t& word) { return shared(word).load(std::memory_order_acquire); }
inline void release(std::uint64_t& word, std::uint64_t value) { shared(word).store(value, std::memory_order_release); }

inline std::uint64_t& word_at(std::span<std::byte> memory, std::uint32_t offset) {
  return *reinterpret_cast<std::uint64_t*>(&memory[offset]);
}

}  // namespace tutti::detail
