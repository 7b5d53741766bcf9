// How the proxy looks at tiles that a kernel or a NIC is writing.
#pragma once

#include <cstdint>
#include <span>

#include "tutti/detail/platform/host.hpp"
#include "tutti/detail/protocol/tile_codec.hpp"

namespace tutti::detail {

class RingScan {
 public:
  explicit RingScan(std::span<const std::byte> ring) : ring_(ring) {}

  std::uint32_t tiles() const { return static_cast<std::uint32_t>(ring_.size() / kTileBytes); }
  RingPlace place(std::uint64_t position) const { return {static_cast<std::uint32_t>(position), tiles()}; }
  /// They must not wrap.
  std::span<const std::byte> bytes(std::uint64_t begin, std::uint64_t end) const {
    return ring_.subspan(place(begin).offset, (end - begin) * kTileBytes);
  }

  /// An idle stream costs one cache line.
  bool is_whole(std::uint64_t position) const {
    return VectorCodec<Host>::is_whole(&ring_[place(position).offset], place(position).lap);
  }
  /// Of a tile that is whole.
  std::uint32_t marks(std::uint64_t position) const {
    return marks_in(Host::load_words<WordPair>(&ring_[place(position).offset + kTileDataBytes]));
  }

 private:
  std::span<const std::byte> ring_;
};

}  // namespace tutti::detail
