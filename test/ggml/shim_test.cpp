// The shim, called as llama.cpp's RPC client and servers call it. Each server is a thread.

#include <cstring>
#include <filesystem>
#include <iterator>

#include "support/fixture.hpp"
#include "support/variables.hpp"
#include "test/ggml/mock.hpp"
#include "tools/harness/threads.hpp"

namespace tutti::test {
namespace {

using namespace detail::ggml;  // NOLINT(*-using-namespace)

template <class Function>
Function* find(const char* name, Registry* registry = nullptr) {
  return reinterpret_cast<Function*>(ggml_backend_reg_get_proc_address(registry, name));
}

/// What a server holds for as long as one client is connected.
struct Session {
  bool allreduce(Tensor tensor) const {
    Tensor* only = &tensor;
    return find<bool(void*, Tensor**)>("ggml_backend_comm_allreduce_tensor")(comm, &only);
  }

  int rank;
  Backend backend{};
  void* comm = nullptr;
};

void serve_client(int servers, const std::function<void(Session&)>& body) {
  std::vector<const void*> parts(static_cast<std::size_t>(servers));
  harness::throw_any(harness::run_threads(servers, [&](int rank, const harness::Meet& meet) {
    std::function allgather = [&](const void* in, void* out, std::size_t bytes) {
      parts[rank] = in;
      meet();
      for (std::size_t from = 0; from < parts.size(); ++from)
        std::memcpy(static_cast<char*>(out) + (from * bytes), parts[from], bytes);
      meet();
      return true;
    };
    const Bootstrap bootstrap = [](void* call, const void* in, void* out, std::size_t bytes) {
      return (*static_cast<decltype(allgather)*>(call))(in, out, bytes);
    };
    Session session{rank};
    session.comm = find<void*(Backend*, int, int, Bootstrap, void*)>("ggml_backend_comm_init_rank")(
        &session.backend, rank, servers, bootstrap, &allgather);
    allgather = nullptr;
    body(session);
    if (session.comm) find<void(void*)>("ggml_backend_comm_free")(session.comm);
  }));
}

/// Of three servers, whose back ends have not yet computed their parts.
bool sums(Session& session, std::size_t count) {
  std::vector values(count, -1.0F);
  enqueue(session.backend, [&] { std::ranges::fill(values, static_cast<float>(session.rank + 1)); });
  return session.allreduce(tensor_of(values)) && values == std::vector(count, 6.0F);
}

auto entries_of(const char* folder) { return std::distance(std::filesystem::directory_iterator{folder}, {}); }

/// The second of three servers has got no heads, so its part holds rubbish.
void check_client() {
  Registry rpc{"RPC[127.0.0.1:50052]"};
  std::array<Backend, 3> servers{{{{}, &rpc}, {{}, &rpc}, {{}, &rpc}}};
  std::array backends{servers.data(), &servers[1], &servers[2]};
  const auto init = find<void*(Backend**, std::size_t)>(kInit, &rpc);
  CHECK(init(backends.data(), 1) == nullptr);
  void* const comm = init(backends.data(), backends.size());
  for (const std::size_t element_bytes : {4, 2}) {
    std::array values{std::vector(576, 1.0F), std::vector(576, 99.0F), std::vector(576, 2.0F)};
    std::array parts{tensor_of(values[0]), tensor_of(values[1], element_bytes), tensor_of(values[2])};
    parts[1].flags = 0;
    std::array tensors{parts.data(), &parts[1], &parts[2]};
    const bool is_f32 = element_bytes == sizeof(float);
    CHECK(find<bool(void*, Tensor**)>(kAllreduce, &rpc)(comm, tensors.data()) == is_f32);
    CHECK(values[1] == std::vector(576, is_f32 ? 3.0F : 99.0F));
    CHECK((parts[1].flags == 0 && !servers[1].queued));
  }
  find<void(void*)>(kFree, &rpc)(comm);
}

// One case, since a process that has been a server stays one.
TEST_CASE("the shim serves a client and a server, and leaves other back ends their own communicators") {
  check_client();
  Registry cuda{"CUDA"};
  Registry* const registry = &cuda;
  for (const char* name : {"ggml_backend_comm_init", "ggml_backend_comm_allreduce_tensor", "ggml_backend_comm_free"})
    CHECK(ggml_backend_reg_get_proc_address(registry, name) == registry);

  std::array<bool, 3> good{};
  const auto all_good = [&] { return std::exchange(good, {}) == std::array{true, true, true}; };
  const auto serve_well = [&] {
    serve_client(3, [&](Session& session) {
      good.at(session.rank) = sums(session, 576) && sums(session, 1 << 20) && sums(session, 1);
    });
    return all_good();
  };
  CHECK(serve_well());
  CHECK(ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads") == registry);
  const auto descriptors = entries_of("/proc/self/fd");
  const auto threads = entries_of("/proc/self/task");

  {
    INFO("the client goes away when only two servers have heard of a call");
    serve_client(3, [&](Session& session) { good.at(session.rank) = session.rank == 2 || !sums(session, 576); });
    CHECK(all_good());
  }
  {
    INFO("one server gets a tensor that is not f32");
    serve_client(3, [&](Session& session) {
      std::vector values(576, 1.0F);
      good.at(session.rank) = !session.allreduce(tensor_of(values, session.rank == 1 ? 2 : 4));
    });
    CHECK(all_good());
  }
  {
    INFO("a setting is malformed");
    with_only({{"TUTTI_TRANSPORT", "pigeon"}},
              [&] { serve_client(3, [&](Session& session) { good.at(session.rank) = session.comm == nullptr; }); });
    CHECK(all_good());
  }

  for (int client = 0; client < 3; ++client) CHECK(serve_well());
  CHECK(entries_of("/proc/self/fd") <= descriptors);
  await("its threads, which stay listed for a moment, have ended",
        [&] { return entries_of("/proc/self/task") <= threads; });
}

}  // namespace
}  // namespace tutti::test
