// Preloaded into llama.cpp's RPC servers, this gives any ggml back end a communicator for `-sm tensor`. Preloaded into
// their client, it leaves them every all-reduce.

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "lib/ggml/client.hpp"
#include "lib/ggml/server.hpp"

namespace tutti::detail::ggml {
namespace {

void report(int rank, const std::exception& error) { fmt::print(stderr, "tutti[{}]: error: {}\n", rank, error.what()); }

void* init_rank(Backend* backend, int rank, int size, Bootstrap bootstrap, void* user) try {
  return new Server{backend, rank, size, bootstrap, user};
} catch (const std::exception& error) {
  report(rank, error);
  return nullptr;
}

Server& server_of(void* context) { return *static_cast<Server*>(context); }

/// After a failure the server drops its client, which therefore never sees a wrong sum, and waits for the next.
bool allreduce_tensor(void* context, Tensor** tensors) try {
  server_of(context).allreduce(tensors[0]);
  return true;
} catch (const std::exception& error) {
  report(server_of(context).rank(), error);
  server_of(context).abort();
  return false;
}

void free_server(void* context) { delete &server_of(context); }

/// Null would tell ggml that there is no such function or communicator, and it would carry on without.
[[noreturn]] void exit_for(const std::exception& error) {
  fmt::print(stderr, "tutti: error: {}\n", error.what());
  std::_Exit(EXIT_FAILURE);
}

void* init_client(Backend** backends, std::size_t count) try {
  auto client = std::make_unique<Client>(std::span{backends, count});
  return client->has_communicator() ? client.release() : nullptr;
} catch (const std::exception& error) {
  exit_for(error);
}

bool allreduce_tensors(void* context, Tensor** tensors) { return static_cast<Client*>(context)->allreduce(tensors); }

void free_client(void* context) { delete static_cast<Client*>(context); }

void* function_for(Registry* registry, const char* name) {
  static GetProcAddress* const stock = Next{"ggml_backend_reg_get_proc_address"};
  const auto is = [&](std::string_view own) { return name == own; };
  // Only a server asks for this one. A client asks for the last two as well, and means those of its own back end.
  static std::atomic<bool> is_server;
  if (is(kInitRank)) return is_server = true, reinterpret_cast<void*>(init_rank);
  if (is_server && is(kAllreduce)) return reinterpret_cast<void*>(allreduce_tensor);
  if (is_server && is(kFree)) return reinterpret_cast<void*>(free_server);

  void* const found = stock(registry, name);
  if (!found || !(is(kInit) || is(kAllreduce) || is(kFree)) || !Client::is_rpc(registry)) return found;
  if (is(kInit)) return reinterpret_cast<void*>(init_client);
  return is(kFree) ? reinterpret_cast<void*>(free_client) : reinterpret_cast<void*>(allreduce_tensors);
}

}  // namespace

extern "C" TUTTI_C_API void* ggml_backend_reg_get_proc_address(Registry* registry, const char* name) try {
  return function_for(registry, name);
} catch (const std::exception& error) {
  exit_for(error);
}

}  // namespace tutti::detail::ggml
