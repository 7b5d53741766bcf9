// The part of ggml's public interface (ggml.h, ggml-backend.h) that the shim uses. All of its types are opaque here, so
// one build serves every release that has these functions.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

#include "lib/base/error.hpp"

namespace tutti::detail::ggml {

struct Backend;
struct Registry;
struct Tensor;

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

/// Making one throws Error if a function is missing.
struct Functions {
  const char* (*backend_name)(Backend*) = Next{"ggml_backend_name"};
  void (*synchronize)(Backend*) = Next{"ggml_backend_synchronize"};
  std::int64_t (*elements)(const Tensor*) = Next{"ggml_nelements"};
  std::size_t (*bytes)(const Tensor*) = Next{"ggml_nbytes"};
  void (*read)(const Tensor*, void* to, std::size_t offset, std::size_t bytes) = Next{"ggml_backend_tensor_get"};
  void (*write)(Tensor*, const void* from, std::size_t offset, std::size_t bytes) = Next{"ggml_backend_tensor_set"};
};

}  // namespace tutti::detail::ggml
