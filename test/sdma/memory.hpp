// What depends on where the kernels run. on_host.cpp and on_cuda.cpp each have it.
#pragma once

#include <cstddef>

namespace softsdma {

/// Zeroed pages, at one address for the host and for kernels.
void* allocate(std::size_t bytes);
void release(void* memory, std::size_t bytes);

/// Between kernels' addresses. It returns when the bytes have landed.
void copy(void* to, const void* from, std::size_t bytes);

}  // namespace softsdma
