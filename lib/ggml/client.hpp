#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lib/ggml/ggml.hpp"

namespace tutti::detail::ggml {

/// Wraps the communicator of llama.cpp's RPC client.
///
/// A server may get none of a layer's heads. The stock communicator then refuses the all-reduce, and the client carries
/// the data itself. This one has that server fill its part with zeros, so that the servers can reduce as usual.
class Client {
 public:
  static bool is_rpc(Registry* registry) {
    const char* (*const name_of)(Registry*) = Next{"ggml_backend_reg_name"};
    return std::string_view{name_of(registry)}.starts_with("RPC");
  }

  /// Throws Error if this ggml's tensors are not as expected.
  explicit Client(std::span<Backend*> backends) : backends_(backends.begin(), backends.end()) {
    if (const Fill trial = make_fill(1);
        ggml_.name_of(trial.node) != trial.node->name || trial.node->flags != Tensor::kIsComputed)
      fail("this ggml lays its tensors out otherwise than llama.cpp 1.0.0; preload tutti into the servers alone");
    stock_ = {stock<void*(Backend**, std::size_t)>(kInit)(backends.data(), backends.size()), stock<void(void*)>(kFree)};
  }

  bool has_communicator() const { return stock_ != nullptr; }

  /// Takes a tensor for each server. False leaves them to the caller.
  bool allreduce(Tensor** tensors) const {
    std::vector<Tensor*> zeroed;
    for (std::size_t rank = 0; rank < backends_.size(); ++rank)
      if (!(tensors[rank]->flags & Tensor::kIsComputed) && try_zero(backends_[rank], *tensors[rank]))
        zeroed.push_back(tensors[rank]);
    for (Tensor* const tensor : zeroed) tensor->flags |= Tensor::kIsComputed;
    const bool is_taken = stock_allreduce_(stock_.get(), tensors);
    for (Tensor* const tensor : zeroed) tensor->flags &= ~Tensor::kIsComputed;
    return is_taken;
  }

 private:
  /// A graph that fills a vector with zeros. It has no other source, since RPC would send all that those depend on.
  struct Fill {
    std::unique_ptr<Context, void (*)(Context*)> context;
    Tensor *vector, *node;
    Graph* graph;
  };

  template <class Function>
  Function* stock(const char* name) const {
    return reinterpret_cast<Function*>(ggml_.find(ggml_.registry_of(ggml_.device_of(backends_[0])), name));
  }

  Fill make_fill(std::int64_t elements) const {
    Context* const context = ggml_.make_context({.bytes = 16 << 10, .memory = nullptr, .allocates_no_data = true});
    Tensor* const vector = ggml_.make_vector(context, Tensor::kF32, elements);
    Tensor* const node = ggml_.fill(context, vector, 0);
    Graph* const graph = ggml_.make_graph(context, 2, false);
    ggml_.add_to_graph(graph, node);
    return {{context, ggml_.free_context}, vector, node, graph};
  }

  bool try_zero(Backend* backend, const Tensor& tensor) const {
    const std::int64_t elements = ggml_.elements(&tensor);
    if (tensor.type != Tensor::kF32 || elements == 0 || !ggml_.is_contiguous(&tensor)) return false;
    const Fill fill = make_fill(elements);
    for (Tensor* const each : {fill.vector, fill.node}) each->buffer = tensor.buffer, each->data = tensor.data;
    return ggml_.enqueue(backend, fill.graph) == 0;
  }

  ClientFunctions ggml_;
  std::vector<Backend*> backends_;
  bool (*stock_allreduce_)(void*, Tensor**) = stock<bool(void*, Tensor**)>(kAllreduce);
  std::unique_ptr<void, void (*)(void*)> stock_{nullptr, nullptr};
};

}  // namespace tutti::detail::ggml
