// Compiled once for each instruction set.

#include "kernels/host/kernels.hpp"

#include "kernels/instantiate.hpp"
#include "tutti/platform/host.hpp"

namespace tutti::detail {
namespace {

template <std::size_t Index>
void kernel(const View view, const Call call) {
  run_kernel<Host, Index>(view, call);
}

constexpr KernelTable kTable = make_table([](auto index) { return &kernel<decltype(index)::value>; });

}  // namespace

const KernelTable& TUTTI_KERNEL_TABLE() { return kTable; }

}  // namespace tutti::detail
