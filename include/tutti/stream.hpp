#pragma once

#include <concepts>
#include <cstddef>

struct CUstream_st;
struct ihipStream_t;  // NOLINT(readability-identifier-naming)

namespace tutti {

/// A `cudaStream_t` or a `hipStream_t`. Left out, it is the GPU's default stream; the host platform has no streams.
class Stream {
 public:
  Stream() = default;
  Stream(std::nullptr_t) {}
  template <class Native>
    requires std::same_as<Native, CUstream_st> || std::same_as<Native, ihipStream_t>
  Stream(Native* stream) : handle_(stream) {}

  void* handle() const { return handle_; }

 private:
  void* handle_ = nullptr;
};

}  // namespace tutti
