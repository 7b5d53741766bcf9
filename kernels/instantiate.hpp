// Fills a platform's KernelTable. Only the files that compile kernels include this.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/table.hpp"
#include "tutti/collective/allgather.hpp"
#include "tutti/collective/allreduce.hpp"

namespace tutti::detail {

/// The body of the kernel at `Index` of the table.
template <class P, std::size_t Index>
TUTTI_DEVICE void run_kernel(const View& view, const Call& call) {
  if constexpr (Index == 4 * kDTypes) {
    allgather<P, P::kPackBytes>(view, call);
  } else {
    using T = std::tuple_element_t<Index / 4, ElementTypes>;
    using Operator = std::conditional_t<Index % 2 == 0, Sum<T>, AnyOp<T>>;
    static_assert(static_cast<std::size_t>(dtype_of<T>) == Index / 4);
    if constexpr (Index % 4 < 2) {
      allreduce_one_shot<P, T, P::kPackBytes / sizeof(T), Operator>(view, call);
    } else {
      allreduce_two_shot<P, T, P::kPackBytes / sizeof(T), Operator>(view, call);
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
