// The shim, called as llama.cpp's RPC server calls it. Each server is a thread.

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
Function* find(const char* name) {
  return reinterpret_cast<Function*>(ggml_backend_reg_get_proc_address(nullptr, name));
}

/// What a server holds for as long as one client is connected.
struct Session {
  bool allreduce(Tensor& tensor) const {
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
  Tensor tensor{std::vector(count, -1.0F)};
  enqueue(session.backend, [&] { std::ranges::fill(tensor.values, static_cast<float>(session.rank + 1)); });
  return session.allreduce(tensor) && tensor.values == std::vector(count, 6.0F);
}

auto entries_of(const char* folder) { return std::distance(std::filesystem::directory_iterator{folder}, {}); }

// One case, since a process that has been a server stays one.
TEST_CASE("the shim serves a server, and leaves a client its own communicator") {
  auto* const registry = reinterpret_cast<Registry*>(&errno);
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
      Tensor tensor{.values = std::vector(576, 1.0F), .element_bytes = session.rank == 1 ? 2U : 4U};
      good.at(session.rank) = !session.allreduce(tensor);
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
