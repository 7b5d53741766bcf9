#pragma once

#include <fmt/format.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/ggml/ggml.hpp"
#include "tutti/tutti.h"

namespace tutti::detail::ggml {

/// One server's end of a client's communicator. ggml shows no GPU stream, so a call waits for the back end, and reduces
/// a copy of the tensor on the host.
class Server {
 public:
  Server(Backend* backend, int rank, int size, Bootstrap bootstrap, void* user) : backend_(backend) {
    auto allgather = [&](const void* in, void* out, std::size_t bytes) { return bootstrap(user, in, out, bytes); };
    tutti_options options{};
    options.struct_size = sizeof options;
    options.rank = rank;
    options.size = size;
    options.device = "host";
    options.user = &allgather;
    options.allgather = [](void* call, const void* in, void* out, std::size_t bytes) {
      return (*static_cast<decltype(allgather)*>(call))(in, out, bytes) ? 0 : 1;
    };
    tutti_comm* made = nullptr;
    require(tutti_comm_create(&made, &options));
    comm_.reset(made);
    announce();
  }

  int rank() const { return tutti_rank(comm_.get()); }

  void allreduce(Tensor* tensor) {
    const auto count = static_cast<std::size_t>(ggml_.elements(tensor));
    const std::size_t bytes = ggml_.bytes(tensor);
    if (bytes != count * sizeof(float)) fail("a tensor has {} elements in {} bytes; expected dense f32", count, bytes);
    if (values_.size() < count) values_.resize(count);
    ggml_.synchronize(backend_);
    ggml_.read(tensor, values_.data(), 0, bytes);
    require(tutti_allreduce(comm_.get(), values_.data(), values_.data(), count, TUTTI_F32, TUTTI_SUM, nullptr));
    ggml_.write(tensor, values_.data(), 0, bytes);
  }

  /// The other servers may be waiting for a call that this one will never make.
  void abort() { tutti_abort(comm_.get()); }

 private:
  static void require(tutti_status status) {
    if (status != TUTTI_OK) throw Error(tutti_last_error());
  }

  void announce() const {
    const tutti_path* paths = nullptr;
    std::size_t count = 0;
    require(tutti_describe(comm_.get(), &paths, &count));
    std::vector<std::string> texts;
    for (const tutti_path& path : std::span{paths, count})
      texts.push_back(fmt::format("rank {}: {}", path.peer, path.text));
    fmt::print(stderr, "tutti[{}]: tutti {} carries the all-reduces of llama.cpp on {} ({})\n", rank(), tutti_version(),
               ggml_.backend_name(backend_), fmt::join(texts, "; "));
  }

  ServerFunctions ggml_;
  Backend* backend_;
  std::unique_ptr<tutti_comm, decltype(&tutti_comm_destroy)> comm_{nullptr, tutti_comm_destroy};
  std::vector<float> values_;
};

}  // namespace tutti::detail::ggml
