// Inputs that can expose a wrong collective, and their exact results. Shares no arithmetic with the kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tutti/dtype.hpp"

namespace tutti::harness {

/// The value of a floating-point encoding, and the encoding that the documented rounding gives a value.
double decode(DType dtype, std::uint64_t bits);
std::uint64_t encode(DType dtype, double value);

/// The reduction of one element from each rank, as encodings.
std::uint64_t reduce(DType dtype, Op op, std::span<const std::uint64_t> by_rank);

/// Every rank's input to one call. Exponents are wide and large terms cancel, so the order of summation shows.
struct Payload {
  void write_input(int rank, std::span<std::byte> to) const;
  void write_reduction(Op op, std::span<std::byte> to) const;
  /// The all-gather of `rows` rows from each rank.
  void write_gathered(std::size_t rows, std::span<std::byte> to) const;

  DType dtype;
  int ranks;
  std::uint64_t seed;
  /// Whether NaNs, infinities, signed zeros and subnormals occur. They slow some processors down.
  bool specials = true;
  /// Whether sums and products must be exact in fp32, and so the same in any order. They still are not in 16 bits.
  bool any_order = false;
  /// The largest exponent of an ordinary value, if the type has it.
  int spread = 20;
  /// Whether most exponents are alike. By its seed a rank's bundles then spill never, about every other time or always.
  bool packs = false;
};

/// How many elements of `element_bytes` differ.
std::size_t count_wrong(std::span<const std::byte> got, std::span<const std::byte> expected, std::size_t element_bytes);

}  // namespace tutti::harness
