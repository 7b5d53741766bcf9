// Tiles to and from data. On a GPU each of 32 lanes has a pack of a tile; on the host one thread has all of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {

/// Where a tile goes: to the same place of so many rings.
struct Targets {
  std::byte* const* rings;
  int copies;
  RingPlace place;
  std::uint64_t marks;
  std::uint64_t* annex_laps = nullptr;  // of these rings
};

template <class P>
class LaneCodec {
 public:
  template <class Value>
  TUTTI_DEVICE void put(const Targets& to, std::uint32_t at, const Value& value) const {
    auto words = __builtin_bit_cast(WordPair, value);
    const WordPair last{
        {P::vote(words.part[0] & kLapBit) | to.marks << 32, P::vote(words.part[1] & kLapBit) | to.marks >> 32 << 32}};
    if (at == kTileDataBytes) words = last;
    words = {{(words.part[0] & ~kLapBit) | to.place.lap, (words.part[1] & ~kLapBit) | to.place.lap}};
    if (to.copies == 0) return;
    P::store_words(to.rings[0] + to.place.offset + at, words);
    TUTTI_ROLLED
    for (int copy = 1; copy < to.copies; ++copy) P::store_words(to.rings[copy] + to.place.offset + at, words);
  }

  /// The load that finds a tile whole also brings its data.
  TUTTI_DEVICE void load(const std::byte* tile, std::uint32_t at) {
    words_ = P::template load_words<WordPair>(tile + at);
  }
  TUTTI_DEVICE bool shows(std::uint64_t lap) const {
    return P::vote(((words_.part[0] ^ lap) | (words_.part[1] ^ lap)) & kLapBit) == 0;
  }
  template <class Value>
  TUTTI_DEVICE Value decode(std::uint32_t at) const {
    WordPair words;
    TUTTI_UNROLL
    for (int i = 0; i < WordPair::kCount; ++i) {
      const std::uint32_t bit = of_last_lane(words_.part[i]) >> at / sizeof(WordPair);
      words.part[i] = (words_.part[i] & ~kLapBit) | std::uint64_t{bit} << 63;
    }
    return __builtin_bit_cast(Value, words);
  }
  TUTTI_DEVICE std::uint64_t marks() const {
    const std::uint64_t own = marks_in(words_);
    return of_last_lane(own) | std::uint64_t{of_last_lane(own >> 32)} << 32;
  }

 private:
  /// Its low half.
  static TUTTI_DEVICE std::uint32_t of_last_lane(std::uint64_t word) {
    return P::of_lane(static_cast<std::uint32_t>(word), P::kLanes - 1);
  }

  WordPair words_{};
};

/// Whole tiles are checked and written out of line, so that kernels stay short and their loops simple.
template <class P>
class VectorCodec {
 public:
  /// Writes the tile whose data starts at `from`, where a tile's bytes may be read.
  static TUTTI_OUT_OF_LINE void write(const Targets& to, const std::byte* from) {
    const std::uint64_t lap = to.place.lap;
    for (int copy = 0; copy < to.copies; ++copy) {
      std::byte* const tile = to.rings[copy] + to.place.offset;
      Lanes bits{};
      TUTTI_UNROLL
      for (int i = 0; i < kRegisters; ++i) {
        const Lanes words = P::template load_aligned<Pack<Lanes, 1>>(from + i * sizeof(Lanes)).part[0];
        bits = bits >> kPacks | (words & kLapBit);
        const Lanes wire = i + 1 < kRegisters ? words : with_last_pack(words, bits >> distances(i), to.marks);
        P::store_words(tile + i * sizeof(Lanes), Pack<Lanes, 1>{{(wire & ~kLapBit) | lap}});
      }
    }
  }

  /// It must get every pack of the tile, in order.
  template <class Value>
  TUTTI_DEVICE void put(const Targets& to, std::uint32_t at, const Value& value) {
    P::store_aligned(data_ + at, value);
    if (at + sizeof value == kTileBytes) write(to, data_);
  }

  static TUTTI_OUT_OF_LINE bool is_whole(const std::byte* tile, std::uint64_t lap) {
    return has_begun(tile, lap) && !P::has_top_bit(stale_words(tile, lap));
  }
  static TUTTI_OUT_OF_LINE bool are_whole(const std::byte* ring, RingPlace place, std::uint32_t count) {
    if (const RingPlace last = place.after(count - 1); !has_begun(ring + last.offset, last.lap)) return false;
    Lanes stale{};
    for (; count != 0; --count, place.advance()) stale |= stale_words(ring + place.offset, place.lap);
    return !P::has_top_bit(stale);
  }

  // Of a tile that is whole.

  static TUTTI_DEVICE std::uint64_t marks(const std::byte* tile) {
    return marks_in(P::template load_words<WordPair>(tile + kTileDataBytes));
  }
  template <class Value>
  static TUTTI_DEVICE Value decode(const std::byte* tile, std::uint32_t at) {
    const Lanes bits = repeated(load(tile, kTileBytes - sizeof(Lanes))) >> at / sizeof(WordPair);
    Value value;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) {
      const Lanes words = (load(tile, at + i * sizeof(Lanes)) & ~kLapBit) | (bits << distances(i) & kLapBit);
      value.part[i] = __builtin_bit_cast(std::remove_cvref_t<decltype(value.part[i])>, words);
    }
    return value;
  }

 private:
  using Lanes = P::template Lanes<std::uint64_t>;
  static constexpr int kPacks = sizeof(Lanes) / sizeof(WordPair);  // in a register
  static constexpr int kRegisters = kTileBytes / sizeof(Lanes);
  static_assert(kPacks <= 2);

  static TUTTI_DEVICE Lanes load(const std::byte* tile, std::size_t at) {
    return P::template load_words<Pack<Lanes, 1>>(tile + at).part[0];
  }
  /// A reader that waits keeps off all lines but the last that the writer needs.
  static TUTTI_DEVICE bool has_begun(const std::byte* tile, std::uint64_t lap) {
    return (P::template load_words<WordPair>(tile + kTileDataBytes).part[0] & kLapBit) == lap;
  }
  /// A top bit is set if any word is of another lap.
  static TUTTI_DEVICE Lanes stale_words(const std::byte* tile, std::uint64_t lap) {
    Lanes stale{};
    TUTTI_UNROLL
    for (int i = 0; i < kRegisters; ++i) stale |= load(tile, i * sizeof(Lanes)) ^ lap;
    return stale;
  }

  /// From the top bit to the bit that stands for each word of a register.
  static TUTTI_DEVICE Lanes distances(int index) {
    const std::uint64_t first = 63 - index * kPacks;
    if constexpr (kPacks == 1) {
      return Lanes{first, first};
    } else {
      return Lanes{first, first, first - 1, first - 1};
    }
  }
  /// A register's last pack, in each of its packs.
  static TUTTI_DEVICE Lanes repeated(Lanes words) {
    if constexpr (kPacks == 1) {
      return words;
    } else {
      return __builtin_shufflevector(words, words, 2, 3, 2, 3);
    }
  }
  static TUTTI_DEVICE Lanes with_last_pack(Lanes words, Lanes bits, std::uint64_t marks) {
    bits &= (1U << 31) - 1;  // what follows the data stays here
    if constexpr (kPacks == 1) {
      return bits | Lanes{marks << 32, marks >> 32 << 32};
    } else {
      const Lanes all =
          bits | __builtin_shufflevector(bits, bits, 2, 3, 0, 1) | Lanes{0, 0, marks << 32, marks >> 32 << 32};
      return __builtin_shufflevector(words, all, 0, 1, 6, 7);
    }
  }

  alignas(Lanes) std::byte data_[kTileBytes];
};

}  // namespace tutti::detail
