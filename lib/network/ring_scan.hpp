// How the proxy looks at tiles that a kernel or a NIC is writing.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <utility>

#include "tutti/detail/platform/host.hpp"
#include "tutti/detail/protocol/tile_codec.hpp"

namespace tutti::detail {

class RingScan {
 public:
  /// With its annexes, if it has any.
  explicit RingScan(std::span<const std::byte> ring)
      : ring_(ring), tiles_(std::bit_floor(static_cast<std::uint32_t>(ring.size() / kTileBytes))) {}

  std::uint32_t tiles() const { return tiles_; }
  RingPlace place(std::uint64_t position) const { return {static_cast<std::uint32_t>(position), tiles_}; }

  /// With its annex. An idle stream costs one cache line.
  bool is_whole(std::uint64_t position) const {
    const RingPlace at = place(position);
    if (!Tiles::is_whole(&ring_[at.offset], at.lap)) return false;
    return !(marks(position) & kSpills) || !has_annex(at) ||
           Tiles::is_whole(&ring_[at.annex()], annex_lap(marks(position)));
  }

  // Of tiles that are whole, and do not wrap.

  std::uint64_t marks(std::uint64_t position) const { return Tiles::marks(&ring_[place(position).offset]); }
  std::span<const std::byte> bytes(std::uint64_t begin, std::uint64_t end) const {
    return ring_.subspan(place(begin).offset, (end - begin) * kTileBytes);
  }
  /// Calls `send(bytes)` on the annexes that are in use, and returns how many bundles there are. One call also takes
  /// those of the bundles in between, which still hold what their readers have. So no bundle costs more than plain
  /// tiles.
  template <class Send>
  std::uint32_t for_each_spill(std::uint64_t begin, std::uint64_t end, Send send) const {
    std::uint32_t bundles = 0;
    std::span<const std::byte> annexes;
    const auto first = static_cast<std::uint32_t>(begin % tiles_);
    for (auto index = round_up(first, kTilesPerAnnex); index < first + (end - begin) && has_annex(place(index));
         index += kTilesPerAnnex) {
      const std::uint64_t its = marks(index);
      const std::byte* const annex = &ring_[place(index).annex()];
      bundles += (its & kPacked) != 0;
      if (its & kSpills) annexes = {annexes.empty() ? annex : annexes.data(), annex + kTileBytes};
      if (!(its & kPacked) && !annexes.empty()) send(std::exchange(annexes, {}));
    }
    if (!annexes.empty()) send(annexes);
    return bundles;
  }

 private:
  using Tiles = VectorCodec<Host>;

  bool has_annex(RingPlace at) const { return at.offset % kTilesPerAnnex == 0 && at.annex() < ring_.size(); }

  std::span<const std::byte> ring_;
  std::uint32_t tiles_;
};

}  // namespace tutti::detail
