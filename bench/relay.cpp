// Times a message to the opposite rank of a ring of four, against one to a neighbour.
// It runs on the platform that the environment names, over the stand-in with SOFTNIC_CABLING=ring SOFTNIC_NODES=4.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tools/harness/mock_engine.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

namespace {

using namespace tutti;
using Clock = std::chrono::steady_clock;

constexpr int kRanks = 4;
constexpr std::size_t kMostBytes = 32 << 20;

void measure(const Options& options, const harness::Meet& meet) {
  const auto engine = harness::make_engine(options.device);
  std::byte* const memory = engine->allocate(kMostBytes).data();
  Communicator comm{options};
  const int rank = comm.rank();
  // Rank 0's microseconds for each of a series, which ends when the peer has them all.
  const auto time_sends = [&](int peer, std::size_t bytes) {
    const std::size_t sends = kMostBytes / bytes;
    meet();
    const auto start = Clock::now();
    for (std::size_t i = 0; i < sends; ++i) {
      if (rank == 0) comm.send(memory, bytes, DType::u8, peer, engine->stream());
      if (rank == peer) comm.recv(memory, bytes, DType::u8, 0, engine->stream());
    }
    engine->synchronize(), comm.check(), meet();
    return std::chrono::duration<double, std::micro>{Clock::now() - start}.count() / static_cast<double>(sends);
  };

  if (rank == 0) fmt::print("{:>10}{:>11}{:>11}{:>8}\n", "bytes", "neighbour", "opposite", "ratio");
  for (const std::size_t bytes : {64 << 10, 1 << 20, 8 << 20}) {
    constexpr int kTurns = 9;
    std::array<double, kTurns> near{};
    std::array<double, kTurns> far{};
    for (int turn = 0; turn < kTurns; ++turn) near[turn] = time_sends(1, bytes), far[turn] = time_sends(2, bytes);
    std::ranges::sort(near), std::ranges::sort(far);
    const double neighbour = near[kTurns / 2];
    const double opposite = far[kTurns / 2];
    if (rank == 0) fmt::print("{:10}{:11.0f}{:11.0f}{:8.2f}\n", bytes, neighbour, opposite, opposite / neighbour);
  }
}

}  // namespace

int main() try {
  harness::count_gpus();
  const harness::ReservedPort port;
  const Options shared = Options::from_env();
  harness::throw_any(harness::run_threads(kRanks, [&](int rank, const harness::Meet& meet) {
    Options options = shared;
    options.rank = rank, options.size = kRanks, options.address = port.address();
    options.transport = Transport::verbs, options.hca = fmt::format("node{}_", rank);
    measure(options, meet);
  }));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
