// Compiled once for each instruction set.

#include "kernels/host/kernels.hpp"

#include "kernels/instantiate.hpp"
#include "tutti/detail/platform/host.hpp"

namespace tutti::detail {
namespace {

/// On copies, which no store through a buffer can alias.
template <class Which>
TUTTI_FLAT void kernel(const GroupView& view, const void* call) {
  const GroupView own_view = view;
  typename Which::Arguments own_call;
  __builtin_memcpy(static_cast<void*>(&own_call), call, sizeof own_call);
  Which::run(own_view, own_call);
}

constexpr HostKernels kTable =
    make_table<Host>([]<class Which>(Which) { return HostKernel{&kernel<Which>, sizeof(typename Which::Arguments)}; });

}  // namespace

const HostKernels& TUTTI_KERNEL_TABLE() { return kTable; }

}  // namespace tutti::detail
