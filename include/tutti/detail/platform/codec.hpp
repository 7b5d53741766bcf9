#pragma once

#include <cstdint>
#include <type_traits>

#include "tutti/detail/platform/minifloat.hpp"
#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail {

/// What elements of type T are combined in: narrow floats widen to fp32, and narrow integers to 32 bits.
template <class T>
using Accumulator =
    std::conditional_t<std::is_integral_v<T>,
                       std::conditional_t<std::is_signed_v<T>, std::make_signed_t<WordOf<T>>, WordOf<T>>,
                       std::conditional_t<sizeof(T) == 8, double, float>>;

template <class T>
inline constexpr int kPerWord = sizeof(WordOf<T>) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)

/// How many bits of a word one element leaves over.
template <class T>
inline constexpr int kSpareBits = 8 * (sizeof(WordOf<T>) - sizeof(T));

/// Processors differ in which NaN they produce, so results hold only one: every bit set but the sign.
template <class Word, class Floats>
TUTTI_DEVICE auto bits_with_one_nan(Floats value) {
  return value == value ? as<Word>(value) : ~Word{0} >> 1;
}

/// Takes words of T apart into accumulators, and rounds those back into words. Accumulator i holds element i of each
/// word, on every platform.
template <class P, class T>
struct PortableCodec {
  using Word = P::template Lanes<WordOf<T>>;
  using Wide = P::template Lanes<Accumulator<T>>;

  static TUTTI_DEVICE void unpack(Word word, Wide* to) {
    TUTTI_UNROLL
    for (int i = 0; i < kPerWord<T>; ++i) {
      const Word on_top = word << (kSpareBits<T> - i * kBits);
      if constexpr (std::is_integral_v<T>) {
        to[i] = as<Accumulator<T>>(on_top) >> kSpareBits<T>;
      } else if constexpr (std::is_floating_point_v<T>) {
        to[i] = as<T>(word);
      } else {
        to[i] = T::widen(on_top >> kSpareBits<T>);
      }
    }
  }

  static TUTTI_DEVICE Word pack(const Wide* from) {
    Word word{};
    TUTTI_UNROLL
    for (int i = 0; i < kPerWord<T>; ++i) {
      if constexpr (std::is_integral_v<T>) {
        word |= as<WordOf<T>>(from[i]) << kSpareBits<T> >> (kSpareBits<T> - i * kBits);
      } else if constexpr (std::is_floating_point_v<T>) {
        word = bits_with_one_nan<WordOf<T>>(from[i]);
      } else {
        word |= T::narrow(from[i]) << i * kBits;
      }
    }
    return word;
  }

 private:
  static constexpr int kBits = 8 * sizeof(T);
};

/// A platform specialises this where it has instructions that give the same bits. Elements never meet their neighbours,
/// so those may put them in other lanes, if the way back matches the way there.
template <class P, class T>
struct Codec : PortableCodec<P, T> {};

/// Adds two words' floats, and rounds to T. A codec may `add` in T itself: fp32 has over twice a 16-bit float's digits,
/// so rounding a sum to it first changes nothing.
template <class P, class T, class Word>
TUTTI_DEVICE Word add_words(Word a, Word b) {
  if constexpr (requires { Codec<P, T>::add(a, b); }) {
    return Codec<P, T>::add(a, b);
  } else {
    typename P::template Lanes<float> sums[kPerWord<T>];
    typename P::template Lanes<float> terms[kPerWord<T>];
    Codec<P, T>::unpack(a, sums), Codec<P, T>::unpack(b, terms);
    TUTTI_UNROLL
    for (int i = 0; i < kPerWord<T>; ++i) sums[i] += terms[i];
    return Codec<P, T>::pack(sums);
  }
}

}  // namespace tutti::detail
