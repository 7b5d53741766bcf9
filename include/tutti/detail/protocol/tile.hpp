// The wire format. A stream is a ring of tiles, and a tile is what 32 lanes store or load at once: 32 packs of 16
// bytes.
//
// The top bit of each 8-byte word shows the parity of the ring's lap, so the load that brings the data also tells
// whether it has arrived, and nothing is ever cleared. The last pack holds the bits that this displaces:
//
//   bit        63     62 ... 32    30 ... 0
//   word 62    lap    marks        the top bits of words 0, 2, ... 60
//   word 63    lap    marks        the top bits of words 1, 3, ... 61
//
// Bit 31 means nothing. All that is assumed of hardware is that an aligned word lands whole.
//
// Every third tile of a ring has an annex, which lies behind the ring. It is one more tile, which travels only when its
// owner says so. Its lap changes each time that it is used, and its owner shows that too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/limits.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

inline constexpr std::uint64_t kLapBit = std::uint64_t{1} << 63;

// Marks tell the proxy what to do with a tile.

/// Post it now, though its piece is not full.
inline constexpr std::uint32_t kFlush = 1;
/// Its call is large enough to go out in waves.
inline constexpr std::uint32_t kBulk = 2;
/// On the one tile of a bundle whose annex is the bundle's: that it is that tile, that the annex is in use, and its
/// lap.
inline constexpr std::uint32_t kPacked = 4, kSpills = 8, kAnnexLap = 16;
/// On the header of a message's slice, the marks from this bit up tell its receiver the `Format`.
inline constexpr int kFormatShift = 8;

TUTTI_DEVICE std::uint64_t annex_lap(std::uint64_t marks) { return marks & kAnnexLap ? kLapBit : 0; }

/// How data lies in tiles: as it is, or packed in bundles of so many (packing.hpp). An algorithm takes a bundle for one
/// wide tile.
enum class Format : std::uint8_t { plain = 1, bf16 = 4, f32 = 8 };

TUTTI_HOST_DEVICE constexpr Format packed_format(DType dtype) {
  if (dtype == DType::bf16) return Format::bf16;
  return dtype == DType::f32 ? Format::f32 : Format::plain;
}
TUTTI_HOST_DEVICE constexpr int data_tiles(Format format) { return static_cast<int>(format); }
TUTTI_HOST_DEVICE constexpr std::uint32_t data_bytes(Format format) { return data_tiles(format) * kTileDataBytes; }
/// How many places of a ring it takes.
TUTTI_HOST_DEVICE constexpr int tiles_sent(Format format) { return data_tiles(format) - (format != Format::plain); }

inline constexpr std::uint32_t kTilesPerAnnex = 3;

/// Of a ring with its annexes, in whole pieces.
TUTTI_HOST_DEVICE constexpr std::uint32_t bytes_with_annexes(std::uint32_t tiles) {
  return (tiles + (tiles / kTilesPerAnnex / kPieceTiles + 1) * kPieceTiles) * kTileBytes;
}

/// How far a collective may write beyond what it has read. Twice that keeps it off what a peer has yet to read, and
/// twice again off what the proxy may have to replay.
constexpr std::uint32_t lead_of(std::uint32_t ring_tiles) { return ring_tiles / 4; }

/// Where a position of a stream lies in a ring, whose length is a power of two. Zeroed memory is the lap before the
/// first.
struct RingPlace {
  TUTTI_HOST_DEVICE RingPlace(std::uint32_t position, std::uint32_t ring_tiles)
      : offset((position & (ring_tiles - 1)) * kTileBytes),
        tiles(ring_tiles),
        lap(position & ring_tiles ? 0 : kLapBit) {}

  TUTTI_DEVICE void advance() {
    offset += kTileBytes;
    if (offset == tiles * kTileBytes) offset = 0, lap ^= kLapBit;
  }

  TUTTI_DEVICE RingPlace after(std::uint32_t count) const {
    return {offset / kTileBytes + count + (lap ? 0 : tiles), tiles};
  }

  /// The offset of this tile's annex, if it has one.
  TUTTI_DEVICE std::uint32_t annex() const { return tiles * kTileBytes + offset / kTilesPerAnnex; }
  TUTTI_DEVICE RingPlace of_annex(std::uint32_t annex, std::uint64_t marks) const {
    RingPlace place = *this;
    return place.offset = annex, place.lap = annex_lap(marks), place;
  }

  std::uint32_t offset, tiles;
  std::uint64_t lap;
};

/// Calls `work(at)` for this thread's packs of a tile: one on a GPU. The host skips those past the first `bytes`, but
/// never the first, which is its proof that the tile was sent.
template <class P, class Value, class Work>
TUTTI_DEVICE void for_each_pack(int bytes, Work work) {
  static_assert(kTileBytes % sizeof(Value) == 0);
  if constexpr (P::kOnHost) {
    for (int at = 0; at == 0 || at < bytes; at += sizeof(Value)) work(static_cast<std::uint32_t>(at));
  } else {
    work(static_cast<std::uint32_t>(P::thread()) % P::kLanes * std::uint32_t{sizeof(Value)});
  }
}

template <class P, class Value, Format F = Format::plain, class Work>
TUTTI_DEVICE void for_each_pack(Work work) {
  for_each_pack<P, Value>(data_tiles(F) * kTileBytes, work);
}

using WordPair = Pack<std::uint64_t, 2>;

/// Word 62's are the low half.
TUTTI_DEVICE std::uint64_t marks_in(WordPair last) {
  return (last.part[0] & ~kLapBit) >> 32 | (last.part[1] & ~kLapBit) >> 32 << 32;
}

/// The first 16 bytes of a tile, for a thread that wants no more. False if they have not landed.
template <class P>
TUTTI_DEVICE bool load_first_pack(const std::byte* ring, RingPlace place, std::uint64_t& low, std::uint64_t& high) {
  const auto first = P::template load_words<WordPair>(ring + place.offset);
  const auto last = P::template load_words<WordPair>(ring + place.offset + kTileDataBytes);
  low = (first.part[0] & ~kLapBit) | last.part[0] << 63, high = (first.part[1] & ~kLapBit) | last.part[1] << 63;
  const std::uint64_t lap = place.lap;
  return !(((first.part[0] ^ lap) | (first.part[1] ^ lap) | (last.part[0] ^ lap) | (last.part[1] ^ lap)) & kLapBit);
}

}  // namespace tutti::detail
