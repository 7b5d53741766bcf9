// Floating-point formats narrower than fp32. The conversions have no branches, so loops over them vectorise.
#pragma once

#include <cstdint>

#include "tutti/platform/qualifiers.hpp"

namespace tutti::detail {

TUTTI_HOST_DEVICE std::uint32_t bits_of(float value) { return __builtin_bit_cast(std::uint32_t, value); }
TUTTI_HOST_DEVICE float float_of(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

/// A float with the given fields, stored in `Bits`. Narrowing rounds to nearest even and gives one NaN: every bit set
/// but the sign. In 8 bits, finite values beyond the range saturate; so do infinities in e4m3, which has none.
template <class Bits, int Exponent, int Mantissa>
class Minifloat {
 public:
  Minifloat() = default;
  TUTTI_HOST_DEVICE explicit Minifloat(float value) : bits_(static_cast<Bits>(narrow(value))) {}
  TUTTI_HOST_DEVICE explicit operator float() const { return widen(bits_); }

 private:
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

  /// A select that g++ cannot turn back into a branch.
  static TUTTI_HOST_DEVICE std::uint32_t pick(bool first, std::uint32_t a, std::uint32_t b) {
    return b ^ ((a ^ b) & -static_cast<std::uint32_t>(first));
  }

  static TUTTI_HOST_DEVICE float widen(std::uint32_t bits) {
    if constexpr (Exponent == 8) return float_of(bits << kDropped);
    const std::uint32_t magnitude = bits & kNan;
    const std::uint32_t subnormal = bits_of(float_of(kSubnormalBase + magnitude) - float_of(kSubnormalBase));
    std::uint32_t wide = pick(magnitude < (1U << Mantissa), subnormal, (magnitude << kDropped) + kRebias);
    wide = pick(magnitude >= kFirstSpecial, magnitude << kDropped | kFloatInfinity, wide);
    return float_of(wide | (bits ^ magnitude) << kSignShift);
  }

  static TUTTI_HOST_DEVICE std::uint32_t narrow(float value) {
    const std::uint32_t magnitude = bits_of(value) & 0x7fffffff;
    const std::uint32_t half = (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1);
    std::uint32_t bits = (magnitude - kRebias + half) >> kDropped;
    if constexpr (Exponent < 8) {
      const std::uint32_t subnormal = bits_of(float_of(magnitude) + float_of(kSubnormalBase)) - kSubnormalBase;
      bits = pick(magnitude < kSmallestNormal, subnormal, bits < kOverflow ? bits : kOverflow);
      if constexpr (kHasInfinity) bits = pick(magnitude == kFloatInfinity, kFirstSpecial, bits);
    }
    return pick(magnitude > kFloatInfinity, kNan, bits | (bits_of(value) ^ magnitude) >> kSignShift);
  }

  Bits bits_;
};

}  // namespace tutti::detail
