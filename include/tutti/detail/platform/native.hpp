// The platform that the including file is compiled for.
#pragma once

#ifdef __HIP__
#include "tutti/detail/platform/hip.hpp"
#elif defined(__CUDACC__)
#include "tutti/detail/platform/cuda.hpp"
#else
#include "tutti/detail/platform/host.hpp"
#endif

namespace tutti::detail {

#ifdef __HIP__
using Native = Hip;
#elif defined(__CUDACC__)
using Native = Cuda;
#else
using Native = Host;
#endif

}  // namespace tutti::detail
