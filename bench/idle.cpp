// What an idle communicator costs, and how long the first call after a pause takes. Two host ranks over TCP.

#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

int main() try {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  constexpr int kRanks = 2;

  const tutti::harness::ReservedPort port;
  tutti::harness::throw_any(tutti::harness::run_threads(kRanks, [&](int rank, const tutti::harness::Meet& meet) {
    tutti::Communicator comm{
        {.rank = rank, .size = kRanks, .address = port.address(), .transport = tutti::Transport::tcp}};
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(5s);
    const double busy = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / 5 / kRanks;
    if (rank == 0) fmt::print("idle: {:.2f}% of a core a rank\n", 100 * busy);

    for (const auto pause : {10ms, 300ms}) {
      std::vector<double> times(21);
      for (double& time : times) {
        std::this_thread::sleep_for(pause);
        meet();
        const auto start = Clock::now();
        comm.allreduce(&time, &time, 1);
        time = std::chrono::duration<double, std::micro>{Clock::now() - start}.count();
      }
      std::ranges::sort(times);
      if (rank == 0)
        fmt::print("a call after {} ms: median {:.0f} us, slowest {:.0f} us\n", pause.count(), times[times.size() / 2],
                   times.back());
    }
  }));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
