// All-reduce with a last step of the user's own, in one kernel, on the platform that the including file is compiled
// for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/communicator.hpp"
#include "tutti/detail/collective/allreduce.hpp"
#include "tutti/detail/collective/user_kernels.hpp"
#include "tutti/detail/platform/entry.hpp"
#include "tutti/device.hpp"

namespace tutti {

/// Rows of the output whose sums have been written. They are one block's alone, to read and to change.
template <class T>
struct Rows {
  T* data;  // where row `first` starts
  std::size_t first, count, width;
};

namespace detail {

template <class P, class T, class Epilogue>
struct EpilogueKernel {
  struct Arguments : Call {
    Epilogue epilogue;
  };

  template <bool TwoShot>
  struct Body {
    static TUTTI_DEVICE void run(const GroupView& view, const Arguments& call) {
      const auto epilogue = [&](Streams<P>& streams, Range chunk, auto write) {
        write();
        if (!streams.sync_block() || chunk.bytes == 0) return;
        call.epilogue(Rows<T>{reinterpret_cast<T*>(call.out + chunk.begin), chunk.begin / call.row_bytes,
                              chunk.bytes / call.row_bytes, call.row_bytes / sizeof(T)});
      };
      allreduce_sum<P, TypeOf<dtype_of<T>>, TwoShot>(view, call, epilogue);
    }
  };

  template <bool TwoShot>
  static const char* launch(const GroupView& view, const Call& call, void* stream) {
    return start<Body<TwoShot>, kFixedThreads>(view, static_cast<const Arguments&>(call), call.chunking.blocks, stream);
  }
};

}  // namespace detail

/// Sums all ranks' `[rows, width]` into `out`, as `allreduce` does, and has all threads of a `Block` call
/// `epilogue(Rows<T>)` on each extent of rows as it is done. `in` may be `out`. A row has at most 128 KiB.
template <Element T, class Epilogue, class Platform = detail::Native>
  requires std::is_trivially_copyable_v<Epilogue>
void allreduce_then(Communicator& comm, const T* in, T* out, std::size_t rows, std::size_t width,
                    const Epilogue& epilogue, Stream stream = {}) {
  using Kernel = detail::EpilogueKernel<Platform, T, Epilogue>;
  typename Kernel::Arguments call{{}, epilogue};
  detail::run_user_kernel(
      comm,
      {detail::kDeviceAbi, detail::kNativePlatform, Kernel::template launch<false>, Kernel::template launch<true>},
      call, in, out, rows, width, dtype_of<T>, stream);
}

}  // namespace tutti
