// What one tile carries of a caller's buffer. Each starts `begin` bytes into it, where `left` are left, if any.
//
// These views are plain values, and loops take them by copy: a store through std::byte may alias anything that lives
// in memory, which the compiler would then load again for every pack.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {

/// Up to the widest tile's.
TUTTI_DEVICE int bytes_between(std::uint64_t begin, std::uint64_t end) {
  return begin < end ? static_cast<int>(least<std::uint64_t>(end - begin, data_bytes(Format::f32))) : 0;
}

/// Calls `work(at, pack)` on the packs of a value. Only a GPU's share of a bundle has several.
template <class P, class Value, class Work>
TUTTI_DEVICE void split_into_packs(const Value& value, Work work) {
  if constexpr (P::kOnHost || sizeof value == P::kPackBytes) {
    work(0U, value);
  } else {
    using Packs = Pack<WordPair, sizeof value / P::kPackBytes>;
    const auto packs = __builtin_bit_cast(Packs, value);
    TUTTI_UNROLL
    for (std::uint32_t i = 0; i < Packs::kCount; ++i) work(i * P::kPackBytes, packs.part[i]);
  }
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
    if constexpr (P::kOnHost) {
      return P::template load_buffer<Value>(valid > 0 ? data() + at : buffer_, valid > 0 ? valid : 0);
    } else if constexpr (sizeof(Value) == P::kPackBytes) {
      return valid > 0 ? P::template load_buffer<Value>(data() + at, valid) : Value{};
    } else {
      Pack<WordPair, sizeof(Value) / P::kPackBytes> packs;
      TUTTI_UNROLL
      for (int i = 0; i < packs.kCount; ++i)
        packs.part[i] = Input<P, WordPair>{buffer_, begin_, left_}(at + i * P::kPackBytes);
      return __builtin_bit_cast(Value, packs);
    }
  }

 private:
  const std::byte* buffer_;
  std::uint64_t begin_;
  int left_;
};

/// It drops what lies past the end, and everything if there is no buffer.
template <class P, Format F = Format::plain>
class Output {
 public:
  TUTTI_DEVICE Output(std::byte* buffer, std::uint64_t begin, int left)
      : buffer_(buffer), begin_(begin), left_(buffer ? least<int>(left, data_bytes(F)) : 0) {}

  TUTTI_DEVICE int left() const { return left_; }
  template <class Value>
  TUTTI_DEVICE void store(std::uint32_t at, const Value& value) const {
    split_into_packs<P>(value, [&](std::uint32_t offset, const auto& pack) {
      if (const int valid = left_ - static_cast<int>(at + offset); valid > 0)
        P::store_buffer(buffer_ + begin_ + at + offset, pack, valid);
    });
  }

 private:
  std::byte* buffer_;
  std::uint64_t begin_;
  int left_;
};

}  // namespace tutti::detail
