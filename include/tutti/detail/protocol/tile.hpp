// The wire format. A stream is a ring of tiles, and a tile is what 32 lanes store or load at once: 32 packs of 16
// bytes.
//
// The top bit of each 8-byte word shows the parity of the ring's lap, so the load that brings the data also tells
// whether it has arrived, and nothing is ever cleared. The last pack holds the bits that this displaces:
//
//   bit        63     62 ... 32    30 ... 0
//   word 62    lap    marks        the top bits of words 0, 2, ... 60
//   word 63    lap                 the top bits of words 1, 3, ... 61
//
// Bit 31 means nothing. All that is assumed of hardware is that an aligned word lands whole.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {

inline constexpr std::uint64_t kLapBit = std::uint64_t{1} << 63;

// Marks tell the proxy what to do with a tile.

/// Post it now, though its piece is not full.
inline constexpr std::uint32_t kFlush = 1;
/// Its call is large enough to go out in waves.
inline constexpr std::uint32_t kBulk = 2;

/// How far a collective may write beyond what it has read. Twice that keeps it off what a peer has yet to read, and
/// twice again off what the proxy may have to replay.
constexpr std::uint32_t lead_of(std::uint32_t ring_tiles) { return ring_tiles / 4; }

/// Where a position of a stream lies in a ring of `tiles`, which is a power of two. Zeroed memory is the lap before the
/// first.
struct RingPlace {
  TUTTI_HOST_DEVICE RingPlace(std::uint32_t position, std::uint32_t tiles)
      : offset((position & (tiles - 1)) * kTileBytes), lap(position & tiles ? 0 : kLapBit) {}

  TUTTI_DEVICE void advance(std::uint32_t tiles) {
    offset += kTileBytes;
    if (offset == tiles * kTileBytes) offset = 0, lap ^= kLapBit;
  }

  std::uint32_t offset;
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

template <class P, class Value, class Work>
TUTTI_DEVICE void for_each_pack(Work work) {
  for_each_pack<P, Value>(kTileBytes, work);
}

using WordPair = Pack<std::uint64_t, 2>;

TUTTI_DEVICE std::uint32_t marks_in(WordPair last) { return (last.part[0] & ~kLapBit) >> 32; }

/// By its last pack alone, which may land before the others.
template <class P>
TUTTI_DEVICE bool has_begun_to_land(const std::byte* ring, RingPlace place) {
  return (P::template load_words<WordPair>(ring + place.offset + kTileDataBytes).part[0] & kLapBit) == place.lap;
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
