#include "bench/floor.hpp"

#include <algorithm>
#include <cmath>

#include "bench/instruments.hpp"
#include "bench/wiring.hpp"
#include "lib/base/shared_word.hpp"
#include "lib/base/socket.hpp"
#include "lib/runtime/gpu/handles.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::bench {
namespace {

constexpr std::uint64_t kRounds = 400;
constexpr std::size_t kWriteBytes = 128 << 10;

struct Memory {
  std::array<std::array<std::byte, kWriteBytes>, kDevicesANode> send, receive;
  std::array<detail::SignalStripe, kDevicesANode> flags;
};

void await(std::uint64_t& word, std::uint64_t value) {
  const detail::Time deadline = detail::deadline_after(detail::Seconds{10});
  for (std::uint64_t polls = 1; detail::acquire(word) < value; ++polls)
    if (polls % 4096 == 0 && detail::Clock::now() > deadline) detail::fail("the floor's word never came");
}

/// Microseconds a round, in the best of a few runs.
double best_of(const std::function<void()>& rounds) {
  double best = INFINITY;
  for (int run = 0; run < 5; ++run) {
    const detail::Time start = detail::Clock::now();
    rounds();
    best = std::min(best, std::chrono::duration<double, std::micro>{detail::Clock::now() - start}.count());
  }
  return best / kRounds;
}

void measure_gpu(Floor& floor) {
  const auto bench = harness::make_engine(Device::cuda(0), 2);
  auto* const stream = static_cast<cudaStream_t>(bench->stream().handle());
  const auto replay = bench->capture([&] {
    for (std::uint64_t round = 0; round < kRounds; ++round) launch_nothing(stream);
  });
  replay(), bench->mark(0), replay(), bench->mark(1), bench->synchronize();
  floor.launch = bench->between(0, 1) / kRounds;

  void* pinned = nullptr;
  detail::gpu::check(cudaHostAlloc(&pinned, sizeof(Memory), cudaHostAllocMapped), "allocate pinned memory");
  const detail::Owner<Memory, cudaFreeHost> memory{new (pinned) Memory{}};
  std::uint64_t& ping = memory->flags[0].from[0];
  std::uint64_t& pong = memory->flags[1].from[0];
  launch_echo(&ping, &pong, 5 * kRounds, stream);
  std::uint64_t round = 0;
  floor.round_trip = best_of([&] {
    for (const std::uint64_t last = round + kRounds; round < last; detail::release(pong, round)) await(ping, ++round);
  });
  bench->synchronize();
}

void measure_wire(Floor& floor, int ranks) {
  std::vector<Memory> memories(static_cast<std::size_t>(ranks));
  std::vector<std::span<std::byte>> spans(memories.size());
  std::ranges::transform(memories, spans.begin(), [](Memory& each) { return detail::writable_bytes_of(each); });
  const Wiring wiring{spans};
  std::uint64_t value = 0;

  floor.latency = best_of([&] {
    std::uint64_t& flag = memories[1].flags[0].from[0];
    for (std::uint64_t round = 0; round < kRounds; ++round)
      wiring.put(0, 1, 0, {}, nullptr, &flag, ++value), wiring.drop_completions(0), await(flag, value);
  });

  const double a_write = best_of([&] {
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      ++value;
      for (int rank = 0; rank < ranks; ++rank) {
        Memory& next = memories[(rank + 1) % ranks];
        for (int path = 0; path < kDevicesANode; ++path)
          wiring.put(rank, (rank + 1) % ranks, path, memories[rank].send[path], &next.receive[path],
                     next.flags[path].from, value);
      }
    }
    for (Memory& memory : memories)
      for (auto& flag : memory.flags) await(flag.from[0], value);
    for (std::uint64_t round = 0; round < kRounds; ++round) wiring.drop_completions(static_cast<int>(round) % ranks);
  });
  floor.bytes_per_us = kDevicesANode * kWriteBytes / a_write;
}

}  // namespace

Floor Floor::measure(int ranks) {
  Floor floor{};
  measure_gpu(floor);
  measure_wire(floor, ranks);
  return floor;
}

}  // namespace tutti::bench
