// Fills a platform's KernelTable. Only the files that compile kernels include this.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/table.hpp"
#include "tutti/collective/allgather.hpp"
#include "tutti/collective/allreduce.hpp"
#include "tutti/collective/parts.hpp"
#include "tutti/collective/ring.hpp"

namespace tutti::detail {

// nvcc lets device code read a constant, but not call the constexpr function behind it.
template <std::size_t Index>
inline constexpr Kernel kKernelAt = kernel_at(Index);
template <std::size_t Index>
inline constexpr bool kTakesAnyOp = Index == table_index(kernel_at(Index), dtype_at(Index), Op::max);

/// The body of the kernel at `Index` of the table.
template <class P, std::size_t Index>
TUTTI_DEVICE void run_kernel(const View& view, const Call& call) {
  if constexpr (kKernelAt<Index> == Kernel::allgather) {
    allgather<P, P::kPackBytes>(view, call);
  } else if constexpr (kKernelAt<Index> == Kernel::allgatherv) {
    allgatherv<P, P::kPackBytes>(view, call);
  } else if constexpr (kKernelAt<Index> == Kernel::alltoall) {
    alltoall<P, P::kPackBytes>(view, call);
  } else {
    using T = std::tuple_element_t<Index / kKernelsAType, ElementTypes>;
    using Operator = std::conditional_t<kTakesAnyOp<Index>, AnyOp<T>, Sum<T>>;
    constexpr int kWidth = P::kPackBytes / sizeof(T);
    static_assert(static_cast<std::size_t>(dtype_of<T>) == Index / kKernelsAType);
    if constexpr (kKernelAt<Index> == Kernel::one_shot) {
      allreduce_one_shot<P, T, kWidth, Operator>(view, call);
    } else if constexpr (kKernelAt<Index> == Kernel::two_shot) {
      allreduce_two_shot<P, T, kWidth, Operator>(view, call);
    } else if constexpr (kKernelAt<Index> == Kernel::ring) {
      allreduce_ring<P, T, kWidth, Operator>(view, call);
    } else {
      reduce_scatter<P, T, kWidth, Operator>(view, call);
    }
  }
}

/// `entry` maps a `std::integral_constant` index to that kernel's entry point.
template <class Entry>
constexpr KernelTable make_table(Entry entry) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return KernelTable{entry(std::integral_constant<std::size_t, Index>{})...};
  }(std::make_index_sequence<std::tuple_size_v<KernelTable>>{});
}

}  // namespace tutti::detail
