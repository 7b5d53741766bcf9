// Owners of CUDA's handles, and its errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "lib/system/error.hpp"
#include "lib/system/owner.hpp"

namespace tutti::detail::cuda {

inline void check(cudaError_t code, std::string_view doing) {
  if (code == cudaSuccess) return;
  cudaGetLastError();  // or the engine would take it for one of its own
  fail("CUDA failed to {}: {}", doing, cudaGetErrorString(code));
}

using Memory = Owner<void, cudaFree>;
using Pinned = Owner<void, cudaHostUnregister>;
using Event = Owner<CUevent_st, cudaEventDestroy>;
using Queue = Owner<CUstream_st, cudaStreamDestroy>;

inline Memory allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes", bytes));
  return Memory{memory};
}

inline Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "make an event");
  return Event{event};
}

inline Queue make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return Queue{stream};
}

/// Makes a device current for its lifetime. Errors are left for the calls that follow to report.
class OnDevice {
 public:
  explicit OnDevice(int index) noexcept : index_(index), before_(index) {
    cudaGetDevice(&before_);
    if (before_ != index_) cudaSetDevice(index_);
  }
  ~OnDevice() {
    if (before_ != index_ && in_use(before_)) cudaSetDevice(before_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  /// A thread that never chose a device is on device 0, and going back there would start a context on it.
  static bool in_use(int device) noexcept {
    static const auto query = [] {
      void* function = nullptr;
      cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", &function, 12000, cudaEnableDefault);
      return reinterpret_cast<int (*)(int device, unsigned* flags, int* active)>(function);
    }();
    unsigned flags = 0;
    int active = 1;
    if (query) query(device, &flags, &active);
    return active != 0;
  }

  int index_, before_;
};

}  // namespace tutti::detail::cuda
