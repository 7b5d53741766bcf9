// The exact results of the fused steps, from the formulas in the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tutti/communicator.hpp"

namespace tutti::harness {

/// Adds one row's `sum` to `residual`, and writes the norm of that to `out`.
void rmsnorm(DType dtype, RmsNorm norm, std::span<const std::byte> sum, std::span<const std::byte> weight,
             std::span<std::byte> residual, std::span<std::byte> out);

std::int64_t argmax(DType dtype, std::span<const std::byte> row);

}  // namespace tutti::harness
