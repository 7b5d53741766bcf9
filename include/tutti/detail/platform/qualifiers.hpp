// Function qualifiers, so that one source serves every compiler.
#pragma once

#define TUTTI_API __attribute__((visibility("default")))

/// For a kernel's const parameter that is used by reference, so that threads do not each copy it.
#if defined(__CUDACC__) && !defined(__HIP__)
#define TUTTI_GRID_CONSTANT __grid_constant__
#else
#define TUTTI_GRID_CONSTANT
#endif

#if defined(__CUDACC__) || defined(__HIPCC__)
#define TUTTI_OUT_OF_LINE __device__ __attribute__((noinline))
#else
#define TUTTI_OUT_OF_LINE __attribute__((noinline))
#endif

// Other kernel code is always inlined, on the host too: it is compiled once for each instruction set, and the linker
// must not be offered copies to choose from. Only templates of the platform have a name for each.
#if defined(__CUDACC__) || defined(__HIPCC__)
#define TUTTI_DEVICE __device__ inline __attribute__((always_inline))
#define TUTTI_HOST_DEVICE __host__ TUTTI_DEVICE
#define TUTTI_UNROLL _Pragma("unroll")
#define TUTTI_ROLLED _Pragma("unroll 1")
#define TUTTI_FLAT
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// Instrumented as well as inlined and unrolled, the kernels would take a quarter of an hour to compile.
#define TUTTI_DEVICE inline
#define TUTTI_HOST_DEVICE inline
#define TUTTI_UNROLL
#define TUTTI_ROLLED
#define TUTTI_FLAT
#else
#define TUTTI_DEVICE inline __attribute__((always_inline))
#define TUTTI_HOST_DEVICE TUTTI_DEVICE
#define TUTTI_UNROLL _Pragma("GCC unroll 16")
#define TUTTI_ROLLED
/// For a kernel on the host, so that its lambdas are inlined too.
#define TUTTI_FLAT __attribute__((flatten))
#endif
