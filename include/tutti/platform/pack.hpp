#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/platform/qualifiers.hpp"

namespace tutti::detail {

/// `Width` elements that one thread moves and combines together.
template <class T, int Width>
struct Pack {
  T lane[Width];
};

/// A pack in transit. As whole words, it takes the fewest registers whatever its element type.
template <std::size_t Bytes>
using Words = Pack<std::uint32_t, Bytes / 4>;

template <class To, class From, int Width>
TUTTI_DEVICE Pack<To, Width> convert_lanes(const Pack<From, Width>& from) {
  Pack<To, Width> to;
  TUTTI_LANES
  for (int i = 0; i < Width; ++i) to.lane[i] = static_cast<To>(from.lane[i]);
  return to;
}

template <class T>
TUTTI_HOST_DEVICE T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TUTTI_HOST_DEVICE T round_up(T value, T step) {
  return (value + step - 1) / step * step;
}

}  // namespace tutti::detail
