// A kernel's way in, on the platform that the including file is compiled for. It calls `Body::run(view, call)`.
#pragma once

#include "tutti/detail/platform/native.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

#ifdef __HIP__

inline constexpr Device::Platform kNativePlatform = Device::Platform::hip;

template <class Body, int MostThreads, class GroupView, class Call>
__global__ void __launch_bounds__(MostThreads) entry(const GroupView, const Call) {
  // The arguments, where they lie. By their names, every thread would copy them to a stack, to index their arrays.
  const auto* view = (const char*)__builtin_amdgcn_kernarg_segment_ptr();
  Body::run(*(const GroupView*)view, *(const Call*)(view + round_up(sizeof(GroupView), alignof(Call))));
}

/// Launches it through the including program's own runtime, which alone knows it. Returns what went wrong, or null.
template <class Body, int Threads, class GroupView, class Call>
const char* start(const GroupView& view, const Call& call, int blocks, void* stream) {
  const void* arguments[] = {&view, &call};
  const hipError_t code = hipLaunchKernel(reinterpret_cast<const void*>(&entry<Body, Threads, GroupView, Call>), blocks,
                                          Threads, const_cast<void**>(arguments), 0, static_cast<hipStream_t>(stream));
  return code == hipSuccess ? nullptr : hipGetErrorString(code);
}

#elif defined(__CUDACC__)

inline constexpr Device::Platform kNativePlatform = Device::Platform::cuda;

template <class Body, int MostThreads, class GroupView, class Call>
__global__ void __launch_bounds__(MostThreads, 1)
    entry(const __grid_constant__ GroupView view, const __grid_constant__ Call call) {
  Body::run(view, call);
}

template <class Body, int Threads, class GroupView, class Call>
const char* start(const GroupView& view, const Call& call, int blocks, void* stream) {
  const void* arguments[] = {&view, &call};
  const cudaError_t code =
      cudaLaunchKernel(reinterpret_cast<const void*>(&entry<Body, Threads, GroupView, Call>), blocks, Threads,
                       const_cast<void**>(arguments), 0, static_cast<cudaStream_t>(stream));
  return code == cudaSuccess ? nullptr : cudaGetErrorString(code);
}

#else

inline constexpr Device::Platform kNativePlatform = Device::Platform::host;

template <class Body, int Threads, class GroupView, class Call>
TUTTI_FLAT const char* start(const GroupView& view, const Call& call, int /*blocks*/, void* /*stream*/) {
  return Body::run(view, call), nullptr;
}

#endif

}  // namespace tutti::detail
