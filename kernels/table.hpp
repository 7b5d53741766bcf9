// The instantiations that every platform builds, and how a call finds its own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "tutti/collective/call.hpp"
#include "tutti/device/context.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

/// In DType's order.
using ElementTypes = std::tuple<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t,
                                std::int64_t, std::uint64_t, f8e4m3, f8e5m2, f16, bf16, float, double>;
inline constexpr std::size_t kDTypes = std::tuple_size_v<ElementTypes>;

enum class Kernel : std::uint8_t { one_shot, two_shot, allgather };

/// On a GPU, an entry is the handle by which the runtime launches the kernel.
using KernelEntry = void (*)(View, Call);

/// Four all-reduces for each type (two algorithms, for sum and for the other operators), then all-gather.
using KernelTable = std::array<KernelEntry, 4 * kDTypes + 1>;

constexpr std::size_t table_index(Kernel kernel, DType dtype, Op op) {
  if (kernel == Kernel::allgather) return 4 * kDTypes;
  return 4 * static_cast<std::size_t>(dtype) + (kernel == Kernel::two_shot ? 2 : 0) + (op == Op::sum ? 0 : 1);
}

}  // namespace tutti::detail
