#include "test/ggml/mock.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <span>
#include <string_view>
#include <utility>

namespace tutti::detail::ggml {

struct Graph {
  Tensor* node = nullptr;
};

struct Context {
  std::deque<Tensor> tensors;
  Graph graph;
};

namespace {

using Backends = std::vector<Backend*>;

std::span<float> values_of(const Tensor* tensor) {
  return {static_cast<float*>(tensor->data), static_cast<std::size_t>(tensor->extents[0])};
}

void finish(Backend* backend) {
  if (backend->queued) std::exchange(backend->queued, nullptr)();
}

void* make_communicator(Backend** backends, std::size_t count) {
  return count < 2 ? nullptr : new Backends(backends, backends + count);
}

void free_communicator(void* context) { delete static_cast<Backends*>(context); }

bool sum(void* context, Tensor** tensors) {
  const Backends& backends = *static_cast<Backends*>(context);
  const std::span parts{tensors, backends.size()};
  const auto is_served = [](const Tensor* part) {
    return part->type == Tensor::kF32 && part->flags & Tensor::kIsComputed;
  };
  if (!std::ranges::all_of(parts, is_served)) return false;
  std::ranges::for_each(backends, finish);
  std::vector<float> sums(values_of(parts[0]).size());
  for (const Tensor* part : parts) std::ranges::transform(sums, values_of(part), sums.begin(), std::plus{});
  for (const Tensor* part : parts) std::ranges::copy(sums, values_of(part).begin());
  return true;
}

}  // namespace

Tensor tensor_of(std::vector<float>& values, std::size_t element_bytes) {
  Tensor tensor{};
  tensor.type = element_bytes == sizeof(float) ? Tensor::kF32 : 1;
  tensor.extents[0] = std::ssize(values), tensor.strides[0] = element_bytes;
  tensor.flags = Tensor::kIsComputed, tensor.data = values.data();
  return tensor;
}

void enqueue(Backend& backend, std::function<void()> work) { backend.queued = std::move(work); }

extern "C" {

/// But for RPC's communicator, its answer to any name is the registry.
void* ggml_backend_reg_get_proc_address(Registry* registry, const char* name) {
  const auto is = [&](std::string_view own) { return name == own && std::string_view{registry->name} != "CUDA"; };
  if (is(kInit)) return reinterpret_cast<void*>(make_communicator);
  if (is(kAllreduce)) return reinterpret_cast<void*>(sum);
  return is(kFree) ? reinterpret_cast<void*>(free_communicator) : registry;
}

const char* ggml_backend_reg_name(Registry* registry) { return registry->name; }
Device* ggml_backend_get_device(Backend* backend) { return reinterpret_cast<Device*>(backend->registry); }
Registry* ggml_backend_dev_backend_reg(Device* device) { return reinterpret_cast<Registry*>(device); }
const char* ggml_backend_name(Backend*) { return "Mock0"; }
void ggml_backend_synchronize(Backend* backend) { finish(backend); }

const char* ggml_get_name(const Tensor* tensor) { return tensor->name; }
std::int64_t ggml_nelements(const Tensor* tensor) { return tensor->extents[0]; }
std::size_t ggml_nbytes(const Tensor* tensor) { return values_of(tensor).size() * tensor->strides[0]; }
bool ggml_is_contiguous(const Tensor*) { return true; }

void ggml_backend_tensor_get(const Tensor* tensor, void* to, std::size_t offset, std::size_t bytes) {
  std::memcpy(to, &values_of(tensor)[offset / sizeof(float)], bytes);
}

void ggml_backend_tensor_set(Tensor* tensor, const void* from, std::size_t offset, std::size_t bytes) {
  std::memcpy(&values_of(tensor)[offset / sizeof(float)], from, bytes);
}

Context* ggml_init(ContextOptions) { return new Context; }
void ggml_free(Context* context) { delete context; }

Tensor* ggml_new_tensor_1d(Context* context, int, std::int64_t elements) {
  Tensor& tensor = context->tensors.emplace_back();
  tensor.extents[0] = elements;
  return &tensor;
}

Tensor* ggml_fill_inplace(Context* context, Tensor* tensor, float value) {
  Tensor& node = context->tensors.emplace_back(*tensor);
  std::memcpy(node.parameters, &value, sizeof value);
  return &node;
}

Graph* ggml_new_graph_custom(Context* context, std::size_t, bool) { return &context->graph; }
void ggml_build_forward_expand(Graph* graph, Tensor* node) { graph->node = node, node->flags |= Tensor::kIsComputed; }

int ggml_backend_graph_compute_async(Backend* backend, Graph* graph) {
  float value = 0;
  std::memcpy(&value, graph->node->parameters, sizeof value);
  enqueue(*backend, [values = values_of(graph->node), value] { std::ranges::fill(values, value); });
  return 0;
}
}

}  // namespace tutti::detail::ggml
