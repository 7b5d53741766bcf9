// Reduction operators. An operator folds packs of accumulators, and finishes the result.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tutti/dtype.hpp"
#include "tutti/platform/pack.hpp"

namespace tutti::detail {

/// What elements of type T are combined in: narrow floats widen to fp32.
template <class T>
using Accumulator = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

template <std::floating_point T>
using FloatBits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

/// A type in which T's arithmetic wraps rather than overflows.
template <class T>
using Wrapping =
    std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>, T>;

/// Processors differ in which NaN they produce, so results hold only one: every bit set but the sign.
template <class T>
TUTTI_DEVICE T with_one_nan(T value) {
  if constexpr (std::floating_point<T>) {
    return value == value ? value : __builtin_bit_cast(T, ~FloatBits<T>{0} >> 1);
  } else {
    return value;
  }
}

/// The smaller or the larger, as IEEE 754-2019's minimum and maximum: a NaN wins, and -0 is below +0.
template <bool Smaller, class T>
TUTTI_DEVICE T extreme(T a, T b) {
  const T ordinary = (Smaller ? b < a : b > a) ? b : a;
  if constexpr (std::floating_point<T>) {
    const auto x = __builtin_bit_cast(FloatBits<T>, a);
    const auto y = __builtin_bit_cast(FloatBits<T>, b);
    const T tie = __builtin_bit_cast(T, Smaller ? x | y : x & y);
    const T ordered = a == b ? tie : ordinary;
    return b == b ? ordered : b;
  } else {
    return ordinary;
  }
}

template <class T, int Width, class Combine>
TUTTI_DEVICE void fold_lanes(Pack<T, Width>& total, const Pack<T, Width>& next, Combine combine) {
  TUTTI_LANES
  for (int i = 0; i < Width; ++i) total.lane[i] = static_cast<T>(combine(total.lane[i], next.lane[i]));
}

struct Sum {
  TUTTI_DEVICE explicit Sum(Op) {}

  template <class T, int Width>
  TUTTI_DEVICE void fold(Pack<T, Width>& total, const Pack<T, Width>& next) const {
    fold_lanes(total, next, [](T a, T b) { return static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b); });
  }
  template <class T, int Width>
  TUTTI_DEVICE void finish(Pack<T, Width>&, int) const {}
};

/// Any operator, chosen once a pack. The rarer ones share this instantiation, which keeps builds short.
class AnyOp {
 public:
  TUTTI_DEVICE explicit AnyOp(Op op) : op_(op) {}

  template <class T, int Width>
  TUTTI_DEVICE void fold(Pack<T, Width>& total, const Pack<T, Width>& next) const {
    if (op_ == Op::prod) {
      fold_lanes(total, next, [](T a, T b) { return static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b); });
    } else if (op_ == Op::min) {
      fold_lanes(total, next, [](T a, T b) { return extreme<true>(a, b); });
    } else if (op_ == Op::max) {
      fold_lanes(total, next, [](T a, T b) { return extreme<false>(a, b); });
    } else {
      Sum{op_}.fold(total, next);
    }
  }
  template <class T, int Width>
  TUTTI_DEVICE void finish(Pack<T, Width>& total, int ranks) const {
    if (op_ != Op::avg) return;
    TUTTI_LANES
    for (int i = 0; i < Width; ++i) total.lane[i] = static_cast<T>(total.lane[i] / static_cast<T>(ranks));
  }

 private:
  Op op_;
};

}  // namespace tutti::detail
