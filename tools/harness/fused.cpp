#include "tools/harness/fused.hpp"

#include <cmath>
#include <cstring>
#include <vector>

#include "lib/base/names.hpp"
#include "tools/harness/payload.hpp"

namespace tutti::harness {
namespace {

float load(DType dtype, std::span<const std::byte> row, std::size_t index) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &row[index * detail::size_of(dtype)], detail::size_of(dtype));
  return static_cast<float>(decode(dtype, bits));
}

void store(DType dtype, std::span<std::byte> row, std::size_t index, float value) {
  const std::uint64_t bits = encode(dtype, value);
  std::memcpy(&row[index * detail::size_of(dtype)], &bits, detail::size_of(dtype));
}

}  // namespace

void rmsnorm(DType dtype, RmsNorm norm, std::span<const std::byte> sum, std::span<const std::byte> weight,
             std::span<std::byte> residual, std::span<std::byte> out) {
  const std::size_t width = sum.size() / detail::size_of(dtype);
  std::vector<float> squares(2048);
  for (std::size_t index = 0; index < width; ++index) {
    store(dtype, residual, index, load(dtype, sum, index) + load(dtype, residual, index));
    const float z = load(dtype, residual, index);
    const volatile float square = z * z;  // so that no compiler fuses it with the sum
    const std::size_t word = index * detail::size_of(dtype) / 4;
    squares[word % 1024 + word / 2048 % 2 * 1024] += square;
  }
  for (std::size_t step = 1; step < squares.size(); step *= 2)
    for (std::size_t index = 0; index < squares.size(); index += 2 * step) squares[index] += squares[index + step];
  const float scale = 1 / std::sqrt(squares[0] / static_cast<float>(width) + norm.eps);
  for (std::size_t index = 0; index < width; ++index) {
    const float w = load(dtype, weight, index);
    store(dtype, out, index, load(dtype, residual, index) * scale * (norm.unit_offset ? 1 + w : w));
  }
}

std::int64_t argmax(DType dtype, std::span<const std::byte> row) {
  std::int64_t best = -1;
  float largest = 0;
  for (std::size_t index = 0; index < row.size() / detail::size_of(dtype) && !std::isnan(largest); ++index)
    if (const float value = load(dtype, row, index); best < 0 || std::isnan(value) || value > largest)
      best = static_cast<std::int64_t>(index), largest = value;
  return best;
}

}  // namespace tutti::harness
