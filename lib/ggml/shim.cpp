// Preloaded into llama.cpp's RPC server, this gives any ggml back end a communicator for `-sm tensor`.
//
// ggml shows no GPU stream. So a call waits for the back end, and reduces a copy of the tensor on the host.

#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lib/ggml/ggml.hpp"
#include "tutti/tutti.h"

namespace tutti::detail::ggml {
namespace {

void require(tutti_status status) {
  if (status != TUTTI_OK) throw Error(tutti_last_error());
}

/// One server's end of a client's communicator.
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

  Functions ggml_;
  Backend* backend_;
  std::unique_ptr<tutti_comm, decltype(&tutti_comm_destroy)> comm_{nullptr, tutti_comm_destroy};
  std::vector<float> values_;
};

void report(int rank, const std::exception& error) { fmt::print(stderr, "tutti[{}]: error: {}\n", rank, error.what()); }

void* init_rank(Backend* backend, int rank, int size, Bootstrap bootstrap, void* user) try {
  return new Server{backend, rank, size, bootstrap, user};
} catch (const std::exception& error) {
  report(rank, error);
  return nullptr;
}

/// After a failure the server drops its client, which therefore never sees a wrong sum, and waits for the next.
Server& server_of(void* context) { return *static_cast<Server*>(context); }

bool allreduce_tensor(void* context, Tensor** tensors) try {
  server_of(context).allreduce(tensors[0]);
  return true;
} catch (const std::exception& error) {
  report(server_of(context).rank(), error);
  server_of(context).abort();
  return false;
}

void free_server(void* context) { delete &server_of(context); }

void* own_function(std::string_view name) {
  // Only a server asks for the first. A client asks for the other two as well, and means those of its own back end.
  static std::atomic<bool> is_server;
  if (name == "ggml_backend_comm_init_rank") {
    is_server = true;
    return reinterpret_cast<void*>(init_rank);
  }
  if (is_server && name == "ggml_backend_comm_allreduce_tensor") return reinterpret_cast<void*>(allreduce_tensor);
  if (is_server && name == "ggml_backend_comm_free") return reinterpret_cast<void*>(free_server);
  return nullptr;
}

}  // namespace

extern "C" TUTTI_C_API void* ggml_backend_reg_get_proc_address(Registry* registry, const char* name) try {
  if (void* const own = own_function(name)) return own;
  static GetProcAddress* const stock = Next{"ggml_backend_reg_get_proc_address"};
  return stock(registry, name);
} catch (const std::exception& error) {
  // Null would tell ggml that the back end lacks the function, and it would carry on without.
  fmt::print(stderr, "tutti: error: {}\n", error.what());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace tutti::detail::ggml
