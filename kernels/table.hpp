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

/// From `allgather` on they move bytes, and serve all types.
enum class Kernel : std::uint8_t { one_shot, two_shot, ring, reduce_scatter, allgather, allgatherv, alltoall };

/// On a GPU, an entry is the handle by which the runtime launches the kernel.
using KernelEntry = void (*)(View, Call);

/// Each type has these. Of two that are alike, the first only sums, and the second takes any operator.
inline constexpr std::array kKernelsOfAType{Kernel::one_shot, Kernel::one_shot, Kernel::two_shot,
                                            Kernel::two_shot, Kernel::ring,     Kernel::reduce_scatter};
inline constexpr std::size_t kKernelsAType = kKernelsOfAType.size();
inline constexpr std::size_t kTypedKernels = kKernelsAType * kDTypes;
using KernelTable = std::array<KernelEntry, kTypedKernels + 3>;

constexpr std::size_t table_index(Kernel kernel, DType dtype, Op op) {
  const auto number = static_cast<std::size_t>(kernel);
  if (kernel >= Kernel::allgather) return kTypedKernels + number - static_cast<std::size_t>(Kernel::allgather);
  return kKernelsAType * static_cast<std::size_t>(dtype) +
         (kernel <= Kernel::two_shot ? 2 * number + (op != Op::sum) : number + 2);
}

constexpr Kernel kernel_at(std::size_t index) {
  if (index < kTypedKernels) return kKernelsOfAType[index % kKernelsAType];
  return static_cast<Kernel>(index - kTypedKernels + static_cast<std::size_t>(Kernel::allgather));
}
constexpr DType dtype_at(std::size_t index) { return static_cast<DType>(index / kKernelsAType); }

}  // namespace tutti::detail
