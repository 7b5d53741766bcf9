#pragma once

#include <cstdint>

#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail {

/// A float narrower than fp32, stored in `Bits`. Narrowing rounds to nearest even and gives one NaN: every bit set but
/// the sign. In 8 bits, finite values beyond the range saturate; so do infinities in e4m3, which has none.
template <class Bits, int Exponent, int Mantissa>
class Minifloat {
 public:
  Minifloat() = default;
  TUTTI_HOST_DEVICE explicit Minifloat(float value) : bits_(static_cast<Bits>(narrow(value))) {}
  TUTTI_HOST_DEVICE explicit operator float() const { return widen(std::uint32_t{bits_}); }

 private:
  template <class, class>
  friend struct PortableCodec;

  static constexpr std::uint32_t kFloatInfinity = 0x7f800000;
  static constexpr bool kHasInfinity = Exponent > 4;
  static constexpr int kDropped = 23 - Mantissa;
  static constexpr int kSignShift = 31 - Exponent - Mantissa;
  static constexpr std::uint32_t kRebias = (128U - (1U << (Exponent - 1))) << 23;
  static constexpr std::uint32_t kSmallestNormal = kRebias + (1U << 23);
  static constexpr std::uint32_t kNan = (1U << (Exponent + Mantissa)) - 1;
  static constexpr std::uint32_t kFirstSpecial = kHasInfinity ? kNan >> Mantissa << Mantissa : kNan;
  static constexpr std::uint32_t kOverflow = sizeof(Bits) == 1 ? kFirstSpecial - 1 : kFirstSpecial;
  /// The fp32 number whose last place is worth this format's smallest subnormal.
  static constexpr std::uint32_t kSubnormalBase = kSmallestNormal + (kDropped << 23);

  /// From lanes of 32 bits that each hold an encoding, to lanes of floats.
  template <class Lanes>
  static TUTTI_HOST_DEVICE auto widen(Lanes bits) {
    if constexpr (Exponent == 8) {
      return as<float>(bits << kDropped);
    } else {
      const Lanes magnitude = bits & kNan;
      const Lanes subnormal = as<std::uint32_t>(as<float>(magnitude + kSubnormalBase) - as<float>(kSubnormalBase));
      Lanes wide = magnitude < (1U << Mantissa) ? subnormal : (magnitude << kDropped) + kRebias;
      wide = magnitude >= kFirstSpecial ? magnitude << kDropped | kFloatInfinity : wide;
      return as<float>(wide | (bits ^ magnitude) << kSignShift);
    }
  }

  template <class Floats>
  static TUTTI_HOST_DEVICE auto narrow(Floats value) {
    const auto magnitude = as<std::uint32_t>(value) & 0x7fffffff;
    const auto half = (magnitude >> kDropped & 1) + ((1U << (kDropped - 1)) - 1);
    auto bits = (magnitude - kRebias + half) >> kDropped;
    if constexpr (Exponent < 8) {
      const auto subnormal = as<std::uint32_t>(as<float>(magnitude) + as<float>(kSubnormalBase)) - kSubnormalBase;
      bits = bits < kOverflow ? bits : +kOverflow;
      bits = magnitude < kSmallestNormal ? subnormal : bits;
      if constexpr (kHasInfinity) bits = magnitude == kFloatInfinity ? +kFirstSpecial : bits;
    }
    return value == value ? bits | (as<std::uint32_t>(value) ^ magnitude) >> kSignShift : +kNan;
  }

  Bits bits_;
};

}  // namespace tutti::detail
