// A ggml with one back end. Like a GPU's, it has done its work only once it is waited for.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "lib/ggml/ggml.hpp"

namespace tutti::detail::ggml {

struct Tensor {
  std::vector<float> values;
  std::size_t element_bytes = sizeof(float);
};

struct Backend {
  std::function<void()> queued;
};

void enqueue(Backend& backend, std::function<void()> work);

extern "C" GetProcAddress ggml_backend_reg_get_proc_address;

}  // namespace tutti::detail::ggml
