// Bundles to and from data. On a GPU each lane has its 32 values; on the host one thread has them all.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/packing.hpp"
#include "tutti/detail/protocol/tile_codec.hpp"

namespace tutti::detail {

/// The 32-bit words that a lane has of each tile.
inline constexpr int kPackWords = 4;

template <class P, Format F>
class LanePacker {
 public:
  /// True if it has spilled.
  template <class Value>
  TUTTI_DEVICE bool put(const Targets& to, std::uint32_t at, const Value& value) const {
    if (to.copies == 0) return false;
    const std::uint32_t lane = at / sizeof value;
    auto packs = __builtin_bit_cast(Packs, value);
    Marks marks{base_of(packs, lane)};
    for_each_column(packs, [&](auto& words) { Digits<F>::pack(words, marks.base); });

    const Annex annex{to.place};
    if (const Quad& spill = packs.part[kSent]; !note_exceptions(marks.exceptions, spill, lane)) {
      marks.spill(P::of_lane(lane == 0 ? annex.turn<P>(to.annex_laps, to.place) : 0, 0));
      LaneCodec<P>{}.put({to.rings, to.copies, to.place.of_annex(annex.offset, marks.flags), 0}, lane * sizeof spill,
                         spill);
    }
    Targets tile = to;
    TUTTI_UNROLL
    for (int i = 0; i < kSent; ++i, tile.place.advance()) {
      tile.marks = marks.of(i, annex, to.marks);
      LaneCodec<P>{}.put(tile, lane * sizeof(Quad), packs.part[i]);
    }
    return marks.flags & kSpills;
  }

  /// As LaneCodec's. It brings the annex too if the reader expects a spill.
  TUTTI_DEVICE void load(const std::byte* ring, RingPlace place, std::uint32_t lane, bool with_annex) {
    if (with_annex) tiles_.part[kSent].load(ring + Annex{place}.offset, lane * sizeof(Quad));
    TUTTI_UNROLL
    for (int i = 0; i < kSent; ++i, place.advance()) tiles_.part[i].load(ring + place.offset, lane * sizeof(Quad));
  }
  /// Whether that has brought all of it. Once its own tiles are whole, it tells whether it `spills`.
  TUTTI_DEVICE bool is_whole(RingPlace place, bool with_annex, bool& spills) const {
    bool shows = true;
    TUTTI_UNROLL
    for (int i = 0; i < kSent; ++i, place.advance()) shows &= tiles_.part[i].shows(place.lap);
    if (!shows) return false;
    const std::uint32_t flags = read_marks().flags;
    spills = flags & kSpills;
    return !spills || (with_annex && tiles_.part[kSent].shows(annex_lap(flags)));
  }

  template <class Value>
  TUTTI_DEVICE Value decode(std::uint32_t at) const {
    const std::uint32_t lane = at / sizeof(Value);
    Marks marks = read_marks();
    Packs packs{};
    TUTTI_UNROLL
    for (int i = 0; i <= kSent; ++i)
      if (i < kSent || marks.flags & kSpills) packs.part[i] = tiles_.part[i].template decode<Quad>(lane * sizeof(Quad));
    marks.exceptions.take([&](std::uint32_t index, std::uint32_t bits) {
      TUTTI_UNROLL
      for (int i = 0; i < kPackWords; ++i) packs.part[kSent].part[i] |= index == lane * kPackWords + i ? bits : 0;
    });
    for_each_column(packs, [&](auto& words) { Digits<F>::unpack(words, marks.base); });
    return __builtin_bit_cast(Value, packs);
  }

 private:
  static constexpr int kSent = tiles_sent(F);
  static constexpr std::uint32_t kDataLanes = P::kLanes - 1;
  using Marks = BundleMarks<P, F>;
  using Quad = Pack<std::uint32_t, kPackWords>;
  using Packs = Pack<Quad, kSent + 1>;

  TUTTI_DEVICE Marks read_marks() const {
    return Marks::from({{tiles_.part[0].marks(), tiles_.part[1].marks(), tiles_.part[2].marks()}});
  }

  /// Calls `work(words)` on the first word of each pack, then on the second, and so on.
  template <class Work>
  static TUTTI_DEVICE void for_each_column(Packs& packs, Work work) {
    TUTTI_UNROLL
    for (int i = 0; i < kPackWords; ++i) {
      Pack<std::uint32_t, Packs::kCount> words;
      TUTTI_UNROLL
      for (int k = 0; k < Packs::kCount; ++k) words.part[k] = packs.part[k].part[i];
      work(words);
      TUTTI_UNROLL
      for (int k = 0; k < Packs::kCount; ++k) packs.part[k].part[i] = words.part[k];
    }
  }

  static TUTTI_DEVICE std::uint32_t base_of(const Packs& packs, std::uint32_t lane) {
    std::uint32_t total = 0;
    TUTTI_UNROLL
    for (int i = 0; i < Packs::kCount * kPackWords; ++i)
      total += Digits<F>::exponents(packs.part[i / kPackWords].part[i % kPackWords]);
    total = lane < kDataLanes ? Digits<F>::total(total) : 0;
    TUTTI_UNROLL
    for (int mask = 1; mask < P::kLanes; mask *= 2) total += P::trade(total, mask);
    return Digits<F>::base_for(total);
  }

  /// Every lane notes them all. False if they do not fit.
  static TUTTI_DEVICE bool note_exceptions(Exceptions<P>& exceptions, const Quad& spill, std::uint32_t own) {
    // A short cut for noise. The last lane's vote means nothing.
    if (P::count_bits(P::vote((spill.part[0] | spill.part[1] | spill.part[2] | spill.part[3]) != 0)) >
        Exceptions<P>::kMost + 1)
      return false;
    TUTTI_UNROLL
    for (int i = 0; i < kPackWords; ++i) {
      for (std::uint32_t lanes = P::vote(own < kDataLanes && spill.part[i] != 0); lanes != 0; lanes &= lanes - 1) {
        const std::uint32_t lane = P::lowest_bit(lanes);
        if (!exceptions.add(lane * kPackWords + i, P::of_lane(spill.part[i], lane))) return false;
      }
    }
    return true;
  }

  Pack<LaneCodec<P>, kSent + 1> tiles_;
};

/// It holds one bundle's data, on the way out or in.
template <class P, Format F>
class VectorPacker {
 public:
  static TUTTI_OUT_OF_LINE void write(const Targets& to, const std::byte* from) {
    if (to.copies == 0) return;
    Marks marks{base_of(from)};
    Tiles tiles;
    for (int lane = 0; lane < kDataLanes; ++lane) {
      auto words = P::template load_aligned<Column>(from + lane * sizeof(Column));
      Digits<F>::pack(words, marks.base);
      TUTTI_UNROLL
      for (int k = 0; k <= kSent; ++k) tiles[k][lane] = words.part[k];
    }
    for (auto& tile : tiles) tile[kDataLanes] = Quad{};

    const Annex annex{to.place};
    if (!note_exceptions(marks.exceptions, tiles[kSent])) {
      marks.spill(annex.turn<P>(to.annex_laps, to.place));
      VectorCodec<P>::write({to.rings, to.copies, to.place.of_annex(annex.offset, marks.flags), 0},
                            bytes(tiles[kSent]));
    }
    Targets tile = to;
    for (int i = 0; i < kSent; ++i, tile.place.advance()) {
      tile.marks = marks.of(i, annex, to.marks);
      VectorCodec<P>::write(tile, bytes(tiles[i]));
    }
  }

  /// It must get every pack of the bundle, in order.
  template <class Value>
  TUTTI_DEVICE void put(const Targets& to, std::uint32_t at, const Value& value) {
    P::store_aligned(data_ + at, value);
    if (at + sizeof value == sizeof data_) write(to, data_);
  }

  /// False unless all of it has landed.
  TUTTI_OUT_OF_LINE bool load(const std::byte* ring, RingPlace first) {
    if (!VectorCodec<P>::are_whole(ring, first, kSent)) return false;
    Tiles tiles;
    typename Exceptions<P>::Marks fields{};
    RingPlace place = first;
    for (int i = 0; i < kSent; ++i, place.advance()) {
      read(tiles[i], ring + place.offset);
      if (i < fields.kCount) fields.part[i] = VectorCodec<P>::marks(ring + place.offset);
    }
    Marks marks = Marks::from(fields);
    if (const std::byte* const annex = ring + Annex{first}.offset; marks.flags & kSpills) {
      if (!VectorCodec<P>::is_whole(annex, annex_lap(marks.flags))) return false;
      read(tiles[kSent], annex);
    } else {
      __builtin_memset(tiles[kSent], 0, kTileBytes);
      marks.exceptions.take([&](std::uint32_t index, std::uint32_t bits) {
        tiles[kSent][index / kPackWords][index % kPackWords] |= bits;
      });
    }
    for (int lane = 0; lane <= kDataLanes; ++lane) {
      Column words;
      TUTTI_UNROLL
      for (int k = 0; k <= kSent; ++k) words.part[k] = tiles[k][lane];
      Digits<F>::unpack(words, marks.base);
      P::store_aligned(data_ + lane * sizeof words, words);
    }
    return true;
  }

  template <class Value>
  TUTTI_DEVICE Value decode(std::uint32_t at) const {
    return P::template load_aligned<Value>(data_ + at);
  }

 private:
  static constexpr int kSent = tiles_sent(F);
  using Marks = BundleMarks<P, F>;
  using Quad = P::Quad;
  static constexpr int kDataLanes = kTileDataBytes / sizeof(Quad);
  /// A lane's values.
  using Column = Pack<Quad, kSent + 1>;
  using Tile = Quad[kDataLanes + 1];
  using Tiles = Tile[kSent + 1];

  static TUTTI_DEVICE std::byte* bytes(Tile& tile) { return reinterpret_cast<std::byte*>(tile); }

  static TUTTI_DEVICE void read(Tile& to, const std::byte* tile) {
    using Value = Words<P, std::byte, P::kPackBytes>;
    for_each_pack<P, Value>(
        [&](std::uint32_t at) { P::store_aligned(bytes(to) + at, VectorCodec<P>::template decode<Value>(tile, at)); });
  }

  static TUTTI_DEVICE std::uint32_t base_of(const std::byte* data) {
    Quad totals{};
    for (std::uint32_t at = 0; at < data_bytes(F); at += sizeof totals)
      totals += Digits<F>::exponents(P::template load_aligned<Pack<Quad, 1>>(data + at).part[0]);
    std::uint32_t total = 0;
    for (int i = 0; i < kPackWords; ++i) total += Digits<F>::total(totals[i]);
    return Digits<F>::base_for(total);
  }

  /// False if they do not fit.
  static TUTTI_DEVICE bool note_exceptions(Exceptions<P>& exceptions, const Tile& spill) {
    for (int lane = 0; lane < kDataLanes; ++lane) {
      if (const auto halves = as<std::uint64_t>(spill[lane]); (halves[0] | halves[1]) == 0) continue;
      for (int i = 0; i < kPackWords; ++i)
        if (!exceptions.add(lane * kPackWords + i, spill[lane][i])) return false;
    }
    return true;
  }

  alignas(Quad) std::byte data_[data_tiles(F) * kTileBytes];
};

}  // namespace tutti::detail
