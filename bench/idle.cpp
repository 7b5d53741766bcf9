// What an idle communicator costs, how soon its proxy wakes after a pause, and how soon abort() frees a call.
// Two ranks, on the platform and transport that the environment names. With SOFTNIC_NODES set they use the stand-in.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "tools/harness/mock_engine.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

namespace {

using namespace std::chrono_literals;
using namespace tutti;
using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr int kRanks = 2;

/// The processor time of this process's proxies, which leaves out the stand-in NIC's threads.
double proxy_seconds() {
  double seconds = 0;
  for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
    std::string name;
    std::ifstream{task.path() / "comm"} >> name;
    double nanoseconds = 0;
    if (name == "tutti-proxy") std::ifstream{task.path() / "schedstat"} >> nanoseconds;
    seconds += nanoseconds / 1e9;
  }
  return seconds;
}

/// The share of a core that this thread takes to do nothing but sleep as a proxy does.
double idle_for(std::chrono::duration<double> time) {
  timespec before{};
  timespec after{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
  for (const auto end = Clock::now() + time; Clock::now() < end;) std::this_thread::sleep_for(800us);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
  return (std::chrono::seconds{after.tv_sec - before.tv_sec} +
          std::chrono::nanoseconds{after.tv_nsec - before.tv_nsec}) /
         time;
}

std::uint64_t writes_of(const Communicator& comm) {
  std::uint64_t writes = 0;
  for (const PathStats& path : comm.stats()) writes += path.writes;
  return writes;
}

/// From the moment at which `start` says that it has handed a call over, until the proxy has posted it.
Microseconds time_to_post(const Communicator& comm, const std::function<Clock::time_point()>& start) {
  std::atomic<bool> watching = false;
  Clock::time_point posted;
  std::jthread watcher{[&](const std::stop_token& stop) {
    for (const std::uint64_t before = writes_of(comm); writes_of(comm) == before && !stop.stop_requested();)
      watching = true;
    posted = Clock::now();
  }};
  while (!watching) std::this_thread::yield();
  const Clock::time_point started = start();
  watcher = {};
  return posted - started;
}

void measure(const Options& options, const harness::Meet& meet) {
  const auto bench = harness::make_engine(options.device);
  std::byte* const memory = bench->allocate(8).data();
  // Before there are proxies: the more often a core is woken, the less each time costs.
  const double bare = idle_for(5s);
  Communicator comm{options};
  // A host call blocks, so it counts from its start. A GPU's counts from the end of its launch.
  const auto call = [&] {
    const auto start = Clock::now();
    comm.allreduce(memory, memory, 1, DType::f64, bench->stream());
    const auto launched = Clock::now();
    bench->synchronize();
    return options.device == Device::host() ? start : launched;
  };
  const bool prints = options.rank == 0;

  if (prints) fmt::print("a thread that only sleeps as often as a proxy: {:.2f}% of a core\n", 100 * bare);
  const auto time_idling = [&](std::string_view what) {
    std::this_thread::sleep_for(200ms);
    const double before = proxy_seconds();
    std::this_thread::sleep_for(5s);
    if (prints) fmt::print("idle {}: {:.2f}% of a core a proxy\n", what, 100 * (proxy_seconds() - before) / 5 / kRanks);
  };
  time_idling("alone");
  {
    // Splits share their parent's proxy, so they should add nothing.
    std::array<std::optional<Communicator>, 30> splits;
    for (auto& split : splits) split = comm.split(0);
    time_idling("with thirty splits");
    meet();
  }
  std::fflush(stdout);
  meet();

  for (const Microseconds pause : std::array<Microseconds, 7>{100us, 1ms, 10ms, 80ms, 200ms, 1s, 10s}) {
    if (comm.describe()[0].kind == PathKind::shm) break;  // no call passes through the proxy
    std::vector<Microseconds> times(pause < 1s ? 21 : 3);
    for (Microseconds& time : times) std::this_thread::sleep_for(pause), meet(), time = time_to_post(comm, call);
    std::ranges::sort(times);
    if (prints)
      fmt::print("posted after a gap of {:7g} ms: median {:4.0f} us, slowest {:4.0f} us\n", pause.count() / 1000,
                 times[times.size() / 2].count(), times.back().count());
  }

  if (prints) {
    Clock::time_point aborted;
    std::jthread aborter{[&] { std::this_thread::sleep_for(1s), aborted = Clock::now(), comm.abort(); }};
    try {
      call();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a host call throws when it is freed
    }
    const auto freed = Clock::now();
    aborter.join();
    fmt::print("abort() frees a waiting call in {:.0f} us\n", Microseconds{freed - aborted}.count());
  }
  meet();
}

}  // namespace

int main() try {
  harness::count_gpus();
  const harness::ReservedPort port;
  const Options shared = Options::from_env();
  harness::throw_any(harness::run_threads(kRanks, [&](int rank, const harness::Meet& meet) {
    Options options = shared;
    options.rank = rank, options.size = kRanks, options.address = port.address(), options.log = LogLevel::off;
    if (std::getenv("SOFTNIC_NODES")) options.hca = fmt::format("node{}_", rank);
    measure(options, meet);
  }));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
