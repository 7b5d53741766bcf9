// Fills a platform's table of kernels. Only the files that compile kernels include this.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/table.hpp"
#include "tutti/detail/collective/allgather.hpp"
#include "tutti/detail/collective/allreduce.hpp"
#include "tutti/detail/collective/argmax.hpp"
#include "tutti/detail/collective/broadcast.hpp"
#include "tutti/detail/collective/parts.hpp"
#include "tutti/detail/collective/ring.hpp"
#include "tutti/detail/collective/rmsnorm.hpp"
#include "tutti/detail/collective/scale.hpp"
#include "tutti/detail/collective/staged.hpp"
#include "tutti/detail/protocol/p2p.hpp"

namespace tutti::detail {

template <class P, class... Types>
TUTTI_DEVICE void scale_any(const ScaleCall& call, const std::tuple<Types...>*) {
  ((call.dtype == dtype_of<Types> ? scale<P, Types>(call) : void()), ...);
}

/// The kernel at `Index` of the table.
template <class P, std::size_t Index>
struct Body {
  static constexpr Kernel kKernel = kernel_at(Index);
  static constexpr DType kDType = kKernelTable.instances[Index].dtype;
  static constexpr int kThreads = most_threads(Index);
  using Arguments = CallOf<kKernel>;
  using T = TypeOf<kDType>;
  using Operator = std::conditional_t<kKernelTable.instances[Index].any_op, AnyOp<T>, Sum<T>>;
  static constexpr Format kFormat = kKernelTable.instances[Index].format;
  static constexpr int kWidth = pack_bytes<P>(kFormat) / sizeof(T);
  static_assert(dtype_of<T> == kDType && sizeof(Arguments) <= sizeof(LargestCall));

  static TUTTI_DEVICE void run(const GroupView& view, const Arguments& call) {
    if constexpr (kKernel == Kernel::one_shot) {
      allreduce_one_shot<P, T, kWidth, Operator, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::two_shot) {
      allreduce_two_shot<P, T, kWidth, Operator, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::ring) {
      allreduce_ring<P, T, kWidth, Operator>(view, call);
    } else if constexpr (kKernel == Kernel::reduce_scatter) {
      reduce_scatter<P, T, kWidth, Operator, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::allgather) {
      allgather<P, kWidth, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::allgatherv) {
      allgatherv<P, kWidth, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::alltoall) {
      alltoall<P, kWidth, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::broadcast_one_shot) {
      broadcast_one_shot<P, kWidth, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::broadcast_two_shot) {
      broadcast_two_shot<P, kWidth, kFormat>(view, call);
    } else if constexpr (kKernel == Kernel::count) {
      P::await_last_kernel();
      if (P::thread() == 0 && call.counter) P::fetch_add(call.counter, call.amount);
    } else if constexpr (kKernel == Kernel::transfer) {
      transfer<P>(view, call);
    } else if constexpr (kKernel == Kernel::staged) {
      if constexpr (P::kOnHost) StagedAllreduce<P>{view, call}.run();
    } else if constexpr (kKernel == Kernel::scale) {
      scale_any<P>(call, static_cast<const ElementTypes*>(nullptr));
      P::flush_stores();
    } else if constexpr (kKernel == Kernel::norm) {
      rmsnorm<P, T>(view, call);
      P::flush_stores();
    } else if constexpr (kKernel == Kernel::argmax) {
      argmax<P, T>(view, call);
    } else {
      allreduce_rmsnorm<P, T, kKernel == Kernel::norm_two_shot>(view, call);
    }
  }
};

/// `entry` maps a kernel's Body to its entry point.
template <class P, class Entry>
constexpr auto make_table(Entry entry) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array{entry(Body<P, Index>{})...};
  }(std::make_index_sequence<kKernels>{});
}

}  // namespace tutti::detail
