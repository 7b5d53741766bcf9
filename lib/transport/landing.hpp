// A reader may poll the data of a put rather than its signal, so every aligned 8-byte word must land whole.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace tutti::detail {

/// How many of the `bytes` bound for `target` go first if at most `most` can. The cut is never inside a word.
constexpr std::size_t first_cut(std::size_t target, std::size_t bytes, std::size_t most) {
  return bytes <= most ? bytes : most - std::min(most, (target + most) % sizeof(std::uint64_t));
}

/// Copies `data` into a part, each aligned word with one store. memcpy makes no such promise.
inline void land(std::span<std::byte> part, std::size_t target, std::span<const std::byte> data) {
  using Word = std::uint64_t;
  using Pair [[gnu::vector_size(2 * sizeof(Word))]] = Word;
  std::byte* to = part.data() + target;
  // Volatile keeps the compiler from splitting the stores, or making a memcpy of them.
  const auto store = [&]<class Unit>(Unit unit, std::size_t most) {
    const std::size_t bytes = std::min(most, data.size()) / sizeof unit * sizeof unit;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < bytes; at += sizeof unit) {
      std::memcpy(&unit, &data[at], sizeof unit);
      *reinterpret_cast<volatile Unit*>(to + at) = unit;
    }
    to += bytes, data = data.subspan(bytes);
  };
  const auto until_aligned = [&](std::size_t size) { return -reinterpret_cast<std::uintptr_t>(to) % size; };
  store(std::uint8_t{}, until_aligned(sizeof(Word)));
  store(Word{}, until_aligned(sizeof(Pair)));
  store(Pair{}, data.size());
  store(Word{}, data.size());
  store(std::uint8_t{}, data.size());
}

}  // namespace tutti::detail
