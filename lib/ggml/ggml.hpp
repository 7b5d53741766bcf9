// The part of ggml's public interface (ggml.h, ggml-backend.h) that the shim uses. A server takes all of its types for
// opaque, so one build serves every release that has these functions.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

#include "lib/base/error.hpp"

namespace tutti::detail::ggml {

struct Backend;
struct Context;
struct Device;
struct Graph;
struct Registry;

/// How ggml_tensor begins.
struct Tensor {
  static constexpr int kF32 = 0;
  static constexpr std::int32_t kIsComputed = 16;

  int type;
  void* buffer;
  std::int64_t extents[4];
  std::size_t strides[4];
  int operation;
  std::int32_t parameters[16], flags;
  Tensor *sources[10], *viewed;
  std::size_t view_offset;
  void* data;
  char name[64];
};

struct ContextOptions {
  std::size_t bytes;
  void* memory;
  bool allocates_no_data;
};

// The functions that a back end may have.
inline constexpr const char* kInit = "ggml_backend_comm_init";
inline constexpr const char* kInitRank = "ggml_backend_comm_init_rank";
inline constexpr const char* kAllreduce = "ggml_backend_comm_allreduce_tensor";
inline constexpr const char* kFree = "ggml_backend_comm_free";

/// An all-gather over the servers' sockets. It is valid only while a communicator is being made.
using Bootstrap = bool (*)(void* user, const void* in, void* out, std::size_t bytes);

/// Converts to any function of that name that the process has behind this library.
struct Next {
  template <class Function>
  operator Function*() const {  // NOLINT(*-explicit-constructor)
    void* const address = dlsym(RTLD_NEXT, name);
    if (!address) fail("this ggml has no {}; expected the shared libraries of llama.cpp 1.0.0", name);
    return reinterpret_cast<Function*>(address);
  }

  const char* name;
};

using GetProcAddress = void*(Registry*, const char* name);

// Making one of these throws Error if a function is missing.

struct ServerFunctions {
  const char* (*backend_name)(Backend*) = Next{"ggml_backend_name"};
  void (*synchronize)(Backend*) = Next{"ggml_backend_synchronize"};
  std::int64_t (*elements)(const Tensor*) = Next{"ggml_nelements"};
  std::size_t (*bytes)(const Tensor*) = Next{"ggml_nbytes"};
  void (*read)(const Tensor*, void* to, std::size_t offset, std::size_t bytes) = Next{"ggml_backend_tensor_get"};
  void (*write)(Tensor*, const void* from, std::size_t offset, std::size_t bytes) = Next{"ggml_backend_tensor_set"};
};

struct ClientFunctions {
  GetProcAddress* find = Next{"ggml_backend_reg_get_proc_address"};
  Device* (*device_of)(Backend*) = Next{"ggml_backend_get_device"};
  Registry* (*registry_of)(Device*) = Next{"ggml_backend_dev_backend_reg"};
  Context* (*make_context)(ContextOptions) = Next{"ggml_init"};
  void (*free_context)(Context*) = Next{"ggml_free"};
  Tensor* (*make_vector)(Context*, int type, std::int64_t elements) = Next{"ggml_new_tensor_1d"};
  Tensor* (*fill)(Context*, Tensor*, float) = Next{"ggml_fill_inplace"};
  Graph* (*make_graph)(Context*, std::size_t nodes, bool has_gradients) = Next{"ggml_new_graph_custom"};
  void (*add_to_graph)(Graph*, Tensor*) = Next{"ggml_build_forward_expand"};
  int (*enqueue)(Backend*, Graph*) = Next{"ggml_backend_graph_compute_async"};
  const char* (*name_of)(const Tensor*) = Next{"ggml_get_name"};
  std::int64_t (*elements)(const Tensor*) = Next{"ggml_nelements"};
  bool (*is_contiguous)(const Tensor*) = Next{"ggml_is_contiguous"};
};

}  // namespace tutti::detail::ggml
