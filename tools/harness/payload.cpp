#include "tools/harness/payload.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "lib/base/names.hpp"

namespace tutti::harness {
namespace {

using detail::size_of;

/// Inputs repeat after this many elements, which keeps gigabytes cheap. It is prime, so no misplaced chunk fits.
constexpr std::size_t kPeriod = 1021;

struct Format {
  int exponent, mantissa;

  int bias() const { return (1 << (exponent - 1)) - 1; }
  std::uint64_t sign() const { return std::uint64_t{1} << (exponent + mantissa); }
  std::uint64_t nan() const { return sign() - 1; }
  bool has_infinity() const { return exponent > 4; }
  std::uint64_t largest() const { return (has_infinity() ? nan() >> mantissa << mantissa : nan()) - 1; }
};

bool is_float(DType dtype) { return dtype >= DType::f8e4m3; }

Format format_of(DType dtype) {
  constexpr std::array<Format, 6> kFormats{{{4, 3}, {5, 2}, {5, 10}, {8, 7}, {8, 23}, {11, 52}}};
  return kFormats.at(static_cast<std::size_t>(dtype) - static_cast<std::size_t>(DType::f8e4m3));
}

template <class T>
T combine(Op op, T a, T b) {
  if (op == Op::sum || op == Op::avg) return a + b;
  if (op == Op::prod) return a * b;
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<T>::quiet_NaN();
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == (op == Op::min) ? a : b;
}

template <class Wide>
std::uint64_t reduce_floats(DType dtype, Op op, std::span<const std::uint64_t> by_rank) {
  auto total = static_cast<Wide>(decode(dtype, by_rank[0]));
  for (const std::uint64_t bits : by_rank.subspan(1))
    total = combine(op, total, static_cast<Wide>(decode(dtype, bits)));
  return encode(dtype, op == Op::avg ? total / static_cast<Wide>(by_rank.size()) : total);
}

/// `Wide` is 64 bits with the element type's signedness.
template <class Wide>
std::uint64_t reduce_integers(DType dtype, Op op, std::span<const std::uint64_t> by_rank) {
  const std::size_t unused = 64 - 8 * size_of(dtype);
  const auto value = [&](std::uint64_t bits) { return static_cast<Wide>(bits << unused) >> unused; };
  std::uint64_t total = by_rank[0];
  for (const std::uint64_t bits : by_rank.subspan(1)) {
    if (op == Op::min || op == Op::max) {
      if ((value(bits) < value(total)) == (op == Op::min)) total = bits;
    } else {
      total = op == Op::prod ? total * bits : total + bits;
    }
  }
  return static_cast<std::uint64_t>(op == Op::avg ? value(total) / static_cast<Wide>(by_rank.size()) : value(total));
}

/// SplitMix64's finaliser.
std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  std::uint64_t x = a + (b + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

std::uint64_t element(const Payload& payload, std::size_t index, int rank) {
  const std::uint64_t common = mix(payload.seed, index);
  const std::uint64_t own = mix(common, static_cast<std::uint64_t>(rank));
  if (!is_float(payload.dtype)) return own;

  const Format format = format_of(payload.dtype);
  const auto with_exponent = [&](std::uint64_t random, int exponent) {
    const std::uint64_t fraction = (std::uint64_t{1} << format.mantissa) - 1;
    return (random & (format.sign() | fraction)) | static_cast<std::uint64_t>(format.bias() + exponent)
                                                       << format.mantissa;
  };
  if (payload.any_order) {
    const std::uint64_t one_or_one_and_a_half = own & (format.sign() | std::uint64_t{1} << (format.mantissa - 1));
    return with_exponent(rank < 15 ? one_or_one_and_a_half : 0, static_cast<int>(mix(own, 0) % 11) - 5);
  }
  if (constexpr std::array kOddOneIn{1, 40, 70, 500};
      payload.packs && mix(own, 1) % kOddOneIn[mix(payload.seed, ~rank) % 4] != 0)
    return with_exponent(own, -static_cast<int>(mix(own, 0) % 6));
  const int spread = std::min(format.bias() - 1, payload.spread);
  const int theme = static_cast<int>(common >> 61);
  if (payload.specials && theme == 0) return own & (2 * format.sign() - 1);
  if (payload.specials && theme == 1) {
    const std::array edges{
        std::uint64_t{0}, std::uint64_t{0},     std::uint64_t{1}, with_exponent(own & format.nan(), -format.bias()),
        format.largest(), format.largest() + 1, format.nan()};
    // Mostly one kind an element, or a NaN would hide the rest.
    return edges[(own % 8 == 0 ? own >> 8 : common) % edges.size()] | (own >> 4 & 1) * format.sign();
  }
  if (theme < 4) return with_exponent(own, static_cast<int>(mix(own, 0) % 2) - 1);
  const auto ranks = static_cast<std::uint64_t>(payload.ranks);
  if (std::cmp_equal(mix(common, 100) % ranks, rank)) return with_exponent(common, spread);
  if (std::cmp_equal(mix(common, 101) % ranks, rank))
    return with_exponent(~common & format.sign(), spread) | (with_exponent(common, spread) & format.nan());
  return with_exponent(own, -static_cast<int>(mix(own, 0) % static_cast<std::uint64_t>(spread)));
}

template <class Element>
void write_periodic(DType dtype, std::span<std::byte> to, Element element_at) {
  static_assert(std::endian::native == std::endian::little);
  const std::size_t width = size_of(dtype);
  const std::size_t first = std::min(kPeriod, to.size() / width);
  for (std::size_t index = 0; index < first; ++index) {
    const std::uint64_t bits = element_at(index);
    std::memcpy(&to[index * width], &bits, width);
  }
  for (std::size_t done = first * width; done < to.size(); done *= 2)
    std::memcpy(&to[done], to.data(), std::min(done, to.size() - done));
}

}  // namespace

double decode(DType dtype, std::uint64_t bits) {
  const Format format = format_of(dtype);
  const std::uint64_t magnitude = bits & format.nan();
  const auto exponent = static_cast<int>(magnitude >> format.mantissa);
  const std::uint64_t digits = magnitude - (static_cast<std::uint64_t>(std::max(exponent - 1, 0)) << format.mantissa);
  double value = std::ldexp(static_cast<double>(digits), std::max(exponent, 1) - format.bias() - format.mantissa);
  if (magnitude > format.largest()) value = format.has_infinity() && magnitude == format.largest() + 1 ? INFINITY : NAN;
  return bits & format.sign() ? -value : value;
}

std::uint64_t encode(DType dtype, double value) {
  const Format format = format_of(dtype);
  if (std::isnan(value)) return format.nan();
  const std::uint64_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isinf(value)) return sign | (format.largest() + format.has_infinity());
  // Counts units in the last place. Encodings are in order, so a carry into the exponent needs no care.
  const int exponent = std::max(value == 0 ? std::numeric_limits<int>::min() : std::ilogb(value), 1 - format.bias());
  const auto units =
      static_cast<std::uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.mantissa - exponent)));
  const std::uint64_t magnitude = (static_cast<std::uint64_t>(exponent + format.bias() - 1) << format.mantissa) + units;
  const bool saturates = size_of(dtype) == 1;
  return sign | std::min(magnitude, format.largest() + !saturates);
}

std::uint64_t reduce(DType dtype, Op op, std::span<const std::uint64_t> by_rank) {
  if (dtype == DType::f64) return reduce_floats<double>(dtype, op, by_rank);
  if (is_float(dtype)) return reduce_floats<float>(dtype, op, by_rank);
  return detail::name_of(dtype).starts_with('i') ? reduce_integers<std::int64_t>(dtype, op, by_rank)
                                                 : reduce_integers<std::uint64_t>(dtype, op, by_rank);
}

void Payload::write_input(int rank, std::span<std::byte> to) const {
  write_periodic(dtype, to, [&](std::size_t index) { return element(*this, index, rank); });
}

void Payload::write_reduction(Op op, std::span<std::byte> to) const {
  std::vector<std::uint64_t> by_rank(static_cast<std::size_t>(ranks));
  write_periodic(dtype, to, [&](std::size_t index) {
    for (int rank = 0; rank < ranks; ++rank) by_rank[rank] = element(*this, index, rank);
    return reduce(dtype, op, by_rank);
  });
}

void Payload::write_gathered(std::size_t rows, std::span<std::byte> to) const {
  if (to.empty()) return;
  std::vector<std::byte> input(to.size() / ranks);
  const std::size_t row_bytes = input.size() / rows;
  for (int rank = 0; rank < ranks; ++rank) {
    write_input(rank, input);
    for (std::size_t row = 0; row < rows; ++row)
      std::memcpy(&to[(row * ranks + rank) * row_bytes], &input[row * row_bytes], row_bytes);
  }
}

std::size_t count_wrong(std::span<const std::byte> got, std::span<const std::byte> expected,
                        std::size_t element_bytes) {
  if (got.empty() || std::memcmp(got.data(), expected.data(), got.size()) == 0) return 0;
  std::size_t wrong = 0;
  for (std::size_t at = 0; at < got.size(); at += element_bytes)
    wrong += std::memcmp(&got[at], &expected[at], element_bytes) != 0;
  return wrong;
}

}  // namespace tutti::harness
