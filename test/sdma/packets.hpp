// Reads SDMA 4.4's packets a dword at a time, as an engine does. It shares no code with what writes them.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace softsdma {

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw Refusal{fmt::format(format, std::forward<Args>(args)...)};
}

struct Packet {
  enum class Kind : std::uint8_t { nop, copy, add };

  Kind kind;
  int dwords;
  std::uint64_t to = 0, from = 0, bytes = 0, amount = 0;
};

/// The packet at the front. `dwords` ends at the doorbell's value or with the ring.
inline Packet parse(std::span<const std::uint32_t> dwords) {
  const auto bits = [&](std::size_t dword, int first, int count) -> std::uint64_t {
    require(dword < dwords.size(), "a packet runs past the write pointer or the ring's end");
    return dwords[dword] >> first & ((std::uint64_t{1} << count) - 1);
  };
  const auto wide = [&](std::size_t dword) { return bits(dword, 0, 32) | bits(dword + 1, 0, 32) << 32; };
  const auto address = [&](std::size_t dword) {
    require(wide(dword) != 0 && wide(dword) >> 48 == 0, "{:#x} is no address of a GPU's", wide(dword));
    return wide(dword);
  };

  switch (const std::uint64_t op = bits(0, 0, 8)) {
    case 0:
      require(bits(0, 8, 24) == 0, "a NOP has stray bits");
      return {Packet::Kind::nop, 1};
    case 1: {
      require(bits(0, 8, 24) == 0, "a copy is not plain and linear");
      require(bits(1, 22, 10) == 0, "a copy's count takes more than 22 bits");
      require(bits(2, 0, 32) == 0, "a copy swaps bytes");
      const Packet copy{
          .kind = Packet::Kind::copy, .dwords = 7, .to = address(5), .from = address(3), .bytes = bits(1, 0, 22) + 1};
      require(copy.to + copy.bytes <= copy.from || copy.from + copy.bytes <= copy.to, "a copy overlaps itself");
      return copy;
    }
    case 10:
      require(bits(0, 25, 7) == 47 && bits(0, 8, 17) == 0, "an atomic is not a single addition of 64 bits");
      require(address(1) % 8 == 0, "an atomic's address is not aligned");
      require(wide(5) == 0 && bits(7, 0, 32) == 0, "an addition has a comparand");
      return {.kind = Packet::Kind::add, .dwords = 8, .to = address(1), .amount = wide(3)};
    default:
      throw Refusal{fmt::format("operation {} is unknown", op)};
  }
}

}  // namespace softsdma
