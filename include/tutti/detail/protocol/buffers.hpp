// What one tile carries of a caller's buffer. Each starts `begin` bytes into it, where `left` are left, if any.
//
// These views are plain values, and loops take them by copy: a store through std::byte may alias anything that lives
// in memory, which the compiler would then load again for every pack.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {

/// Up to a tile's.
TUTTI_DEVICE int bytes_between(std::uint64_t begin, std::uint64_t end) {
  return begin < end ? static_cast<int>(least<std::uint64_t>(end - begin, kTileBytes)) : 0;
}

/// It reads zeros past the end, and from no buffer. What it reads in the place of the tile's last pack is never used,
/// but spares the host a short load.
template <class P, class Value>
class Input {
 public:
  TUTTI_DEVICE Input(const std::byte* buffer, std::uint64_t begin, int left)
      : buffer_(buffer), begin_(begin), left_(buffer ? left : 0) {}

  TUTTI_DEVICE int left() const { return left_; }
  TUTTI_DEVICE const std::byte* data() const { return buffer_ + begin_; }
  TUTTI_DEVICE Value operator()(std::uint32_t at) const {
    const int valid = left_ - static_cast<int>(at);
    // A choice between two values would take the host's out of their registers.
    if constexpr (P::kOnHost)
      return P::template load_buffer<Value>(valid > 0 ? data() + at : buffer_, valid > 0 ? valid : 0);
    return valid > 0 ? P::template load_buffer<Value>(data() + at, valid) : Value{};
  }

 private:
  const std::byte* buffer_;
  std::uint64_t begin_;
  int left_;
};

/// It drops what lies past the end, and everything if there is no buffer.
template <class P>
class Output {
 public:
  TUTTI_DEVICE Output(std::byte* buffer, std::uint64_t begin, int left)
      : buffer_(buffer), begin_(begin), left_(buffer ? least<int>(left, kTileDataBytes) : 0) {}

  TUTTI_DEVICE int left() const { return left_; }
  template <class Value>
  TUTTI_DEVICE void store(std::uint32_t at, const Value& value) const {
    if (const int valid = left_ - static_cast<int>(at); valid > 0) P::store_buffer(buffer_ + begin_ + at, value, valid);
  }

 private:
  std::byte* buffer_;
  std::uint64_t begin_;
  int left_;
};

}  // namespace tutti::detail
