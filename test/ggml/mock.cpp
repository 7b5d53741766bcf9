#include "test/ggml/mock.hpp"

#include <cstring>
#include <utility>

namespace tutti::detail::ggml {

void enqueue(Backend& backend, std::function<void()> work) { backend.queued = std::move(work); }

extern "C" {

/// Its answer to any name is the registry.
void* ggml_backend_reg_get_proc_address(Registry* registry, const char*) { return registry; }

const char* ggml_backend_name(Backend*) { return "Mock0"; }

void ggml_backend_synchronize(Backend* backend) {
  if (backend->queued) std::exchange(backend->queued, nullptr)();
}

std::int64_t ggml_nelements(const Tensor* tensor) { return std::ssize(tensor->values); }

std::size_t ggml_nbytes(const Tensor* tensor) { return tensor->values.size() * tensor->element_bytes; }

void ggml_backend_tensor_get(const Tensor* tensor, void* to, std::size_t offset, std::size_t bytes) {
  std::memcpy(to, &tensor->values.at(offset / sizeof(float)), bytes);
}

void ggml_backend_tensor_set(Tensor* tensor, const void* from, std::size_t offset, std::size_t bytes) {
  std::memcpy(&tensor->values.at(offset / sizeof(float)), from, bytes);
}
}

}  // namespace tutti::detail::ggml
