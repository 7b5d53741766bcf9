// How the library runs an all-reduce that was compiled into the user's program.
#pragma once

#include <cstddef>

#include "tutti/detail/protocol/abi.hpp"
#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/group_view.hpp"
#include "tutti/options.hpp"
#include "tutti/stream.hpp"

namespace tutti {

class Communicator;

namespace detail {

/// Launches a kernel. Returns what went wrong, or null.
using LaunchFn = const char* (*)(const GroupView& view, const Call& call, void* stream);

struct UserKernels {
  std::uint64_t abi;  // first, in every release
  Device::Platform platform;
  LaunchFn one_shot, two_shot;
};

/// Checks and plans the call, fills in `call`, and hands that to a launch function.
TUTTI_API void run_user_kernel(Communicator& comm, const UserKernels& kernels, Call& call, const void* in, void* out,
                               std::size_t rows, std::size_t width, DType dtype, Stream stream);

}  // namespace detail
}  // namespace tutti
