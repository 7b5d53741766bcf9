// Lossless packing, after ZipCCL. Activations that lie near each other have nearly the same exponent. With a common
// base taken off it and the sign rotated out of the way, a value's top four bits are almost always zero.
//
// A bundle is 992 values: four tiles of bf16 data, or eight of fp32. Each lane has 32 values that follow each other,
// and its pack k belongs to tile k. The last tile trades its useful bits for the top four of all the others, and is
// left with the spill. Only the others take places in the ring. The first three have these marks, in fields of 16 bits:
//
//   field      3           2           1           0
//   tile 0     exception   exception   exception   base, and flags
//   tile 1, 2  exception   exception   exception   flags
//
// An exception is a digit of the spill that is not zero. If there are more than nine, the whole spill goes to an annex.
#pragma once

#include <cstdint>

#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {

/// The arithmetic, on 32-bit words or vectors of them.
template <Format F>
struct Digits {
  /// As many as a value has hexadecimal digits.
  static constexpr int kTiles = data_tiles(F);

  /// Up to 256 of these may be added before `total` is taken of them.
  template <class Word>
  static TUTTI_DEVICE Word exponents(Word word) {
    return word >> kMantissaBits & 0xff * kOnes;
  }
  static TUTTI_DEVICE std::uint32_t total(std::uint32_t exponents) { return (exponents & 0xffff) + (exponents >> 16); }

  /// From the total of a bundle's exponents. A few huge channels move the mean little, where they would move a maximum.
  static TUTTI_DEVICE std::uint32_t base_for(std::uint32_t total) {
    const std::uint32_t mean = total / (2 * kTileDataBytes);
    return mean - least(mean, 8U);
  }

  /// Takes the same word of each tile. Every step can be undone, whatever the bits are.
  template <class Word>
  static TUTTI_DEVICE void pack(Pack<Word, kTiles>& words, std::uint32_t base) {
    TUTTI_UNROLL
    for (Word& word : words.part) word -= (base << kMantissaBits) * kOnes, word = word << 1 | word >> 31;
    trade_digits(words);
  }
  template <class Word>
  static TUTTI_DEVICE void unpack(Pack<Word, kTiles>& words, std::uint32_t base) {
    trade_digits(words);
    TUTTI_UNROLL
    for (Word& word : words.part) word = (word >> 1 | word << 31) + (base << kMantissaBits) * kOnes;
  }

 private:
  static constexpr int kMantissaBits = 4 * kTiles - 9;
  /// 1 in each value of a word.
  static constexpr std::uint32_t kOnes = F == Format::bf16 ? 0x10001 : 1;

  /// Swaps digit k of the last tile's values with the top digit of tile k's.
  template <class Word>
  static TUTTI_DEVICE void trade_digits(Pack<Word, kTiles>& words) {
    TUTTI_UNROLL
    for (int k = 0; k < kTiles - 1; ++k) {
      const int distance = 4 * (kTiles - 1 - k);
      const Word difference = (words.part[k] >> distance ^ words.part[kTiles - 1]) & 0xf * kOnes << 4 * k;
      words.part[kTiles - 1] ^= difference, words.part[k] ^= difference << distance;
    }
  }
};

/// The exceptions of a bundle. Each has a digit of the spill in its low four bits, and above them its place.
template <class P>
class Exceptions {
 public:
  static constexpr int kTiles = 3, kMost = 9;
  using Marks = Pack<std::uint64_t, kTiles>;

  Exceptions() = default;
  TUTTI_DEVICE explicit Exceptions(const Marks& marks)
      : fields_{{marks.part[0] >> 16, marks.part[1] >> 16, marks.part[2] >> 16}} {}

  TUTTI_DEVICE std::uint64_t marks(int tile) const { return tile < kTiles ? fields_.part[tile] << 16 : 0; }

  /// Adds those of the spill's word `index`. False if they do not fit.
  TUTTI_DEVICE bool add(std::uint32_t index, std::uint32_t word) {
    while (word != 0) {
      auto& [first, second, third] = fields_.part;
      if (third >> 32 != 0) return false;
      const std::uint32_t digit = P::lowest_bit(word) / 4;
      const std::uint64_t grown = third << 16 | (8 * index + digit) << 4 | (word >> 4 * digit & 0xf);
      third = second, second = first, first = grown;
      word &= ~(0xfU << 4 * digit);
    }
    return true;
  }

  /// Calls `visit(index, bits)` on each, with its word of the spill, and uses them up.
  template <class Visit>
  TUTTI_DEVICE void take(Visit visit) {
    for (auto& [first, second, third] = fields_.part; first != 0;) {
      const std::uint32_t exception = first & 0x3fff;
      visit(exception >> 7, (exception & 0xf) << (exception >> 4) % 8 * 4);
      const std::uint64_t rest = first >> 16;
      first = second, second = third, third = rest;
    }
  }

 private:
  Marks fields_{};  // which take turns, so that no index depends on the data
};

/// The annex of a bundle that starts at `first`: that of the earliest of its tiles to have one.
struct Annex {
  TUTTI_DEVICE explicit Annex(RingPlace first) {
    const std::uint32_t index = first.offset / kTileBytes;
    const std::uint32_t next = least(round_up(index, kTilesPerAnnex), first.tiles);
    owner = static_cast<int>(next - index), offset = RingPlace{next, first.tiles}.annex();
  }

  /// Starts its next lap, and returns that as a mark.
  template <class P>
  TUTTI_DEVICE std::uint32_t turn(std::uint64_t* laps, RingPlace first) const {
    const std::uint32_t index = offset / kTileBytes - first.tiles;
    return P::fetch_xor(laps + index / 64, std::uint64_t{1} << index % 64) >> index % 64 & 1 ? 0 : kAnnexLap;
  }

  int owner;
  std::uint32_t offset;
};

/// How a bundle's tiles are marked.
template <class P, Format F>
struct BundleMarks {
  TUTTI_DEVICE std::uint64_t of(int tile, const Annex& annex, std::uint64_t of_call) const {
    return exceptions.marks(tile) | (tile == 0 ? base << 8 : 0) | (tile == annex.owner ? flags : 0) |
           (of_call & (tile + 1 == tiles_sent(F) ? ~0U : ~kFlush));
  }
  static TUTTI_DEVICE BundleMarks from(const Exceptions<P>::Marks& marks) {
    return {static_cast<std::uint32_t>(marks.part[0]) >> 8 & 0xff,
            static_cast<std::uint32_t>(marks.part[0] | marks.part[1] | marks.part[2]), Exceptions<P>{marks}};
  }

  /// Drops the exceptions for the annex.
  TUTTI_DEVICE void spill(std::uint32_t lap) { flags |= kSpills | lap, exceptions = {}; }

  std::uint32_t base, flags = kPacked;
  Exceptions<P> exceptions{};
};

}  // namespace tutti::detail
