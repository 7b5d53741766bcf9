// The build's GPU runtime. CUDA and HIP spell most of it alike, and `TUTTI_GPU(Malloc)` is cudaMalloc or hipMalloc.
// Each of these headers gives the rest one set of names.
#pragma once

#if defined(TUTTI_WITH_HIP) || defined(__HIP__)
#include "lib/runtime/gpu/hip.hpp"
#else
#include "lib/runtime/gpu/cuda.hpp"
#endif
