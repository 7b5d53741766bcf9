// A small ggml. Like a GPU's, its back ends have done their work only once they are waited for.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "lib/ggml/ggml.hpp"

namespace tutti::detail::ggml {

/// A vector that has been computed.
Tensor tensor_of(std::vector<float>& values, std::size_t element_bytes = sizeof(float));

/// Its communicator sums as that of the RPC client does: only f32 tensors, which all have been computed.
struct Registry {
  const char* name;
};

struct Backend {
  std::function<void()> queued;
  Registry* registry = nullptr;
};

void enqueue(Backend& backend, std::function<void()> work);

extern "C" GetProcAddress ggml_backend_reg_get_proc_address;

}  // namespace tutti::detail::ggml
