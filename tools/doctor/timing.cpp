#include "tools/doctor/timing.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <future>
#include <thread>

#include "lib/nccl/abi.hpp"

namespace tutti::doctor {
namespace {

using detail::fail;

/// One token of a small model, a decode step's batch, and two sizes of prefill.
constexpr std::array<std::size_t, 4> kTimedBytes{8 << 10, 48 << 10, 1 << 20, 8 << 20};
using Times = std::array<double, kTimedBytes.size()>;

/// The median of graphs of back-to-back calls. Those of large calls are short, for the sake of slow links.
Times time_each(harness::MockEngine& engine, const std::function<void(void* data, std::size_t count)>& allreduce) {
  constexpr std::size_t kReplays = 7;
  std::byte* const data = engine.allocate(kTimedBytes.back()).data();
  engine.copy(data, std::vector<std::byte>(kTimedBytes.back()));
  Times times{};
  std::ranges::transform(kTimedBytes, times.begin(), [&](std::size_t bytes) {
    const std::size_t calls = std::clamp<std::size_t>((4 << 20) / bytes, 1, 50);
    allreduce(data, bytes / 2), engine.synchronize();
    const auto replay = engine.capture([&] {
      for (std::size_t call = 0; call < calls; ++call) allreduce(data, bytes / 2);
    });
    replay();
    std::array<double, kReplays> samples{};
    for (double& sample : samples) {
      engine.mark(0), replay(), engine.mark(1), engine.synchronize();
      sample = engine.between(0, 1) / static_cast<double>(calls);
    }
    std::ranges::sort(samples);
    return samples[kReplays / 2];
  });
  return times;
}

double slowest(const std::vector<Times>& by_rank, std::size_t size) {
  return std::ranges::max(by_rank, {}, [&](const Times& times) { return times.at(size); }).at(size);
}

/// A library with NCCL's interface. It stays loaded.
class Nccl {
 public:
  explicit Nccl(const std::string& name) : library_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (!library_) fail("{}. Name NCCL's library with --nccl", dlerror());
  }

  template <class Function>
  void call(const char* name, auto... args) const {
    if (const ncclResult_t code = find<Function>(name)(args...)) fail("{}: {}", name, text_of(code));
  }

  std::string version() const {
    int number = 0;
    call<decltype(ncclGetVersion)>("ncclGetVersion", &number);
    const bool is_ours = text_of(ncclInternalError).find("tutti") != std::string_view::npos;
    return fmt::format("{}.{}.{}{}", number / 10'000, number / 100 % 100, number % 100,
                       is_ours ? ", but this is tutti's drop-in" : "");
  }

 private:
  template <class Function>
  Function* find(const char* name) const {
    void* const found = dlsym(library_, name);
    if (!found) fail("{}", dlerror());
    return reinterpret_cast<Function*>(found);
  }
  std::string_view text_of(ncclResult_t code) const {
    return find<const char*(ncclResult_t)>("ncclGetErrorString")(code);
  }

  void* library_;
};

Times run_nccl(Nccl nccl, Device device, ncclUniqueId id, int rank, int size) {
  // Neither is destroyed: after a failure that could wait for ever.
  harness::MockEngine& engine = *harness::make_engine(device, 2).release();
  ncclComm_t comm = nullptr;
  nccl.call<decltype(ncclCommInitRank)>("ncclCommInitRank", &comm, size, id, rank);
  return time_each(engine, [&](void* data, std::size_t count) {
    nccl.call<decltype(ncclAllReduce)>("ncclAllReduce", data, data, count, ncclBfloat16, ncclSum, comm,
                                       static_cast<ncclStream_t>(engine.stream().handle()));
  });
}

}  // namespace

std::vector<Timing> time_tutti(detail::Bootstrap& bootstrap, Communicator& comm, harness::MockEngine& engine) {
  const std::vector by_rank = bootstrap.run_on_all([&] {
    const Times own = time_each(engine, [&](void* data, std::size_t count) {
      comm.allreduce(data, data, count, DType::bf16, engine.stream());
    });
    return comm.check(), own;
  });
  std::vector<Timing> times;
  times.reserve(kTimedBytes.size());
  for (const std::size_t bytes : kTimedBytes) times.push_back({bytes, slowest(by_rank, times.size())});
  return times;
}

void time_nccl(detail::Bootstrap& bootstrap, Device device, const Plan& plan, Qualification& report) try {
  std::optional<Nccl> nccl;
  const ncclUniqueId id = bootstrap.run_on_all([&] {
    if (plan.nccl.empty() && device == Device::host()) fail("it needs a GPU");
    const char* const usual = device.platform == Device::Platform::hip ? "librccl.so.1" : "libnccl.so.2";
    report.nccl = nccl.emplace(plan.nccl.empty() ? usual : plan.nccl).version();
    ncclUniqueId made{};
    if (bootstrap.rank() == 0) nccl->call<decltype(ncclGetUniqueId)>("ncclGetUniqueId", &made);
    return made;
  })[0];

  // It cannot be interrupted, and it hangs on some cablings that tutti serves.
  report.has_left_nccl = true;
  const detail::Seconds patience = std::max(plan.duration, detail::Seconds{10});
  const std::vector by_rank = bootstrap.run_on_all([&] {
    std::packaged_task task{run_nccl};
    std::future result = task.get_future();
    std::thread{std::move(task), nccl.value(), device, id, bootstrap.rank(), bootstrap.size()}.detach();
    if (result.wait_for(patience) != std::future_status::ready) fail("it did not finish in {:g} s", patience.count());
    return result.get();
  });
  for (std::size_t size = 0; size < report.times.size(); ++size) report.times[size].nccl = slowest(by_rank, size);
} catch (const Error& error) {
  report.nccl = fmt::format("not timed ({})", error.what());
}

}  // namespace tutti::doctor
