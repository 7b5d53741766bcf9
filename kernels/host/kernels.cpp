// Compiled once for each instruction set.

#include "kernels/host/kernels.hpp"

#include "kernels/instantiate.hpp"
#include "tutti/platform/host.hpp"

namespace tutti::detail {
namespace {

template <std::size_t Index>
[[gnu::flatten]] void kernel(
    const View view, const Call call) {  // NOLINT(performance-unnecessary-value-param): copies cannot alias the buffers
  run_kernel<Host, Index>(view, call);
}

constexpr KernelTable kTable = make_table([](auto index) { return &kernel<decltype(index)::value>; });

}  // namespace

const KernelTable& TUTTI_KERNEL_TABLE() { return kTable; }

}  // namespace tutti::detail
