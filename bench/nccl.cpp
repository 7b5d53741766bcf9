// Unmodified NCCL, through its own InfiniBand transport. Each rank loads a private copy of the library, so that each
// takes itself for a host of its own.

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "bench/contender.hpp"
#include "lib/base/error.hpp"
#include "tools/harness/threads.hpp"

// NCCL crashes on a device that has no entry in sysfs, so the stand-in's devices get a made-up one.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" char* realpath(const char* path, char* resolved) noexcept {
  static const auto real = reinterpret_cast<char* (*)(const char*, char*)>(dlsym(RTLD_NEXT, "realpath"));
  const bool stand_in = !resolved && std::string_view{path}.starts_with("/sys/class/infiniband/node");
  return stand_in ? strdup("/sys/devices/virtual/softnic/0000:00:00.0") : real(path, resolved);
}

namespace tutti::bench {
namespace {

using detail::fail;

// From nccl.h, which the build does not need.
struct UniqueId {
  std::array<char, 128> bytes;
};
constexpr int kBfloat16 = 9;
constexpr int kSum = 0;

void* load(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) fail("{}. Name NCCL's library with --nccl", dlerror());
  return handle;
}

class Copy {
 public:
  Copy(const std::string& library, int rank) {
    link_map* original = nullptr;
    dlinfo(load(library), RTLD_DI_LINKMAP, static_cast<void*>(&original));
    const auto path = std::filesystem::temp_directory_path() / fmt::format("libnccl-{}-{}.so", getpid(), rank);
    std::filesystem::copy_file(original->l_name, path);
    handle_ = load(path);
    std::filesystem::remove(path);
    // A throwaway communicator of one rank makes this copy read, and keep, these two.
    setenv("NCCL_HOSTID", fmt::format("node{}", rank).c_str(), 1);
    setenv("NCCL_IB_HCA", fmt::format("node{}_", rank).c_str(), 1);
    join(1, new_id(), 0);
  }

  template <class... Args>
  void call(const char* name, Args... args) const {
    if (const int code = reinterpret_cast<int (*)(Args...)>(dlsym(handle_, name))(args...))
      fail("{} gave error {}; NCCL_DEBUG=WARN says more", name, code);
  }

  UniqueId new_id() const {
    UniqueId id{};
    call("ncclGetUniqueId", &id);
    return id;
  }

  void* join(int ranks, UniqueId id, int rank) const {
    void* comm = nullptr;
    call("ncclCommInitRank", &comm, ranks, id, rank);
    return comm;
  }

 private:
  void* handle_ = nullptr;
};

/// They and their communicators last as long as the process; an idle one uses no core.
const std::vector<Copy>& copies(const std::string& library, int ranks) {
  static std::vector<Copy> loaded;
  // What a node with no GPUDirect RDMA would use, less what would wait for the whole GPU while other ranks spin on it.
  constexpr std::pair<const char*, const char*> kSettings[] = {{"NCCL_NET", "IB"},
                                                               {"NCCL_NET_GDR_LEVEL", "0"},
                                                               {"NCCL_IB_ADAPTIVE_ROUTING", "0"},
                                                               {"NCCL_SOCKET_IFNAME", "lo"},
                                                               {"NCCL_RAS_ENABLE", "0"},
                                                               {"NCCL_GIN_TYPE", "2"},
                                                               {"NCCL_RUNTIME_CONNECT", "0"},
                                                               {"NCCL_CUMEM_ENABLE", "0"},
                                                               {"NCCL_CUMEM_HOST_ENABLE", "0"},
                                                               {"NCCL_NVLS_ENABLE", "0"},
                                                               {"NCCL_GRAPH_MIXING_SUPPORT", "0"}};
  for (const auto& [name, value] : kSettings) setenv(name, value, 1);
  load("libibverbs.so");  // from here this name finds the stand-in, and NCCL then gets the same
  while (std::cmp_less(loaded.size(), ranks)) loaded.emplace_back(library, static_cast<int>(loaded.size()));
  return loaded;
}

class Nccl final : public Contender {
 public:
  Nccl(int ranks, const std::string& library, const std::string& protocol)
      : copies_(copies(library, ranks)), comms_(static_cast<std::size_t>(ranks)) {
    protocol.empty() ? unsetenv("NCCL_PROTO") : setenv("NCCL_PROTO", protocol.c_str(), 1);
    const UniqueId id = copies_[0].new_id();
    harness::throw_any(harness::run_threads(
        ranks, [&](int rank, const harness::Meet&) { comms_[rank] = copies_[rank].join(ranks, id, rank); }));
  }

  void prepare(int rank, const Job& job, const std::byte* in, std::byte* out, cudaStream_t stream) override {
    if (job.collective == Collective::send || job.collective == Collective::alltoall) call(rank, job, in, out, stream);
  }

  void call(int rank, const Job& job, const std::byte* in, std::byte* out, cudaStream_t stream) override {
    const Copy& nccl = copies_[rank];
    const int size = static_cast<int>(comms_.size());
    void* const comm = comms_[rank];
    switch (job.collective) {
      case Collective::allreduce:
        return nccl.call("ncclAllReduce", in, out, job.count, kBfloat16, kSum, comm, stream);
      case Collective::reduce_scatter:
        return nccl.call("ncclReduceScatter", in, out, job.count, kBfloat16, kSum, comm, stream);
      case Collective::allgather:
        return nccl.call("ncclAllGather", in, out, job.count, kBfloat16, comm, stream);
      case Collective::alltoall:
        return nccl.call("ncclAlltoAll", in, out, job.count, kBfloat16, comm, stream);
      case Collective::broadcast:
        return nccl.call("ncclBroadcast", in, out, job.count, kBfloat16, 0, comm, stream);
      default:
        nccl.call("ncclGroupStart");
        nccl.call("ncclSend", in, job.count, kBfloat16, (rank + 1) % size, comm, stream);
        nccl.call("ncclRecv", out, job.count, kBfloat16, (rank + size - 1) % size, comm, stream);
        nccl.call("ncclGroupEnd");
    }
  }
  bool needs_reshaping() const override { return true; }

 private:
  const std::vector<Copy>& copies_;
  std::vector<void*> comms_;
};

}  // namespace

std::unique_ptr<Contender> make_nccl(int ranks, const std::string& library, const std::string& protocol) {
  return std::make_unique<Nccl>(ranks, library, protocol);
}

}  // namespace tutti::bench
