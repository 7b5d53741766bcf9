// Arithmetic is written once, over "lanes": a scalar on a GPU, and a register of the compiler's vector type on the
// host. The operators, `?:` included, mean the same on both.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tutti/detail/platform/qualifiers.hpp"

namespace tutti::detail {

template <class Scalar, std::size_t Bytes>
struct Vector {
  using Type [[gnu::vector_size(Bytes)]] = Scalar;
};

template <class Lanes, class Scalar>
struct Recast {
  using Type = Vector<Scalar, sizeof(Lanes)>::Type;
};
template <class Lanes, class Scalar>
  requires std::is_arithmetic_v<Lanes>
struct Recast<Lanes, Scalar> {
  using Type = Scalar;
};

/// The same bits, as lanes of `Scalar`.
template <class Scalar, class Lanes>
TUTTI_HOST_DEVICE auto as(Lanes lanes) {
  using Result = Recast<Lanes, Scalar>::Type;
  return __builtin_bit_cast(Result, lanes);
}

/// What one thread moves or combines together. Loops over it must unroll, or it would leave the registers.
template <class Lanes, int Count>
struct Pack {
  static constexpr int kCount = Count;
  Lanes part[Count];
};

/// The unsigned word in which elements of type T travel.
template <class T>
using WordOf = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// `Width` elements of type T in transit on platform P.
template <class P, class T, int Width>
  requires(Width * sizeof(T) % sizeof(typename P::template Lanes<WordOf<T>>) == 0)
using Words =
    Pack<typename P::template Lanes<WordOf<T>>, Width * sizeof(T) / sizeof(typename P::template Lanes<WordOf<T>>)>;

template <class T>
TUTTI_HOST_DEVICE T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TUTTI_HOST_DEVICE T round_up(T value, T step) {
  return (value + step - 1) / step * step;
}

}  // namespace tutti::detail
