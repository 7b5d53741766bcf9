#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/qualifiers.hpp"

namespace tutti::detail {

/// How a GPU's thread moves a pack, as a `Quad` of four words, to and from a caller's buffer: at any alignment, with
/// `valid` bytes left.
template <class Quad>
struct GpuPacks {
  static constexpr std::uint32_t kBytes = sizeof(Quad);

  static TUTTI_DEVICE bool whole(const std::byte* at, std::uint32_t valid) {
    return valid >= kBytes && divides(kBytes, at, 0);
  }

  // A misaligned or last pack moves in the widest slices that fit. Out of line, to keep the usual path short.

  static TUTTI_OUT_OF_LINE Quad load_pieces(const std::byte* from, std::uint32_t valid) {
    if (divides(4, from, valid)) return load_units<std::uint32_t>(from, valid);
    if (divides(2, from, valid)) return load_units<std::uint16_t>(from, valid);
    return load_units<std::uint8_t>(from, valid);
  }
  static TUTTI_OUT_OF_LINE void store_pieces(std::byte* to, Quad value, std::uint32_t valid) {
    if (divides(4, to, valid)) {
      store_units<std::uint32_t>(to, value, valid);
    } else if (divides(2, to, valid)) {
      store_units<std::uint16_t>(to, value, valid);
    } else {
      store_units<std::uint8_t>(to, value, valid);
    }
  }

 private:
  static TUTTI_DEVICE bool divides(std::uint32_t unit, const std::byte* at, std::uint32_t valid) {
    return ((reinterpret_cast<std::uintptr_t>(at) | valid) & (unit - 1)) == 0;
  }

  template <class Unit>
  static TUTTI_DEVICE Quad load_units(const std::byte* from, std::uint32_t valid) {
    std::uint32_t words[4] = {};
    TUTTI_UNROLL
    for (std::uint32_t at = 0; at < kBytes; at += sizeof(Unit))
      if (at < valid) words[at / 4] |= std::uint32_t{*reinterpret_cast<const Unit*>(from + at)} << at % 4 * 8;
    return Quad{words[0], words[1], words[2], words[3]};
  }
  template <class Unit>
  static TUTTI_DEVICE void store_units(std::byte* to, Quad value, std::uint32_t valid) {
    const std::uint32_t words[4] = {value.x, value.y, value.z, value.w};
    TUTTI_UNROLL
    for (std::uint32_t at = 0; at < kBytes; at += sizeof(Unit))
      if (at < valid) *reinterpret_cast<Unit*>(to + at) = static_cast<Unit>(words[at / 4] >> at % 4 * 8);
  }
};

}  // namespace tutti::detail
