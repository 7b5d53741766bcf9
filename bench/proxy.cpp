// How many bytes a second one core can scan and post, against a NIC that only discards.
//
// A second thread writes a quarter of the ring in a kernel's place, so that the proxy finds none of it in its own
// cache. The two take turns, and only the proxy's are timed.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>

#include "lib/network/stream_sender.hpp"
#include "lib/topology/streams.hpp"
#include "tutti/detail/protocol/bundle_codec.hpp"
#include "tutti/detail/protocol/group_view.hpp"

namespace {

using namespace tutti;
using namespace tutti::detail;

constexpr std::uint32_t kTiles = ring_tiles(4), kTurnTiles = lead_of(kTiles), kTurns = 2000;

struct Discarding final : Connection {
  Discarding() : Connection("discarding") {}
  bool progress() override { return false; }
  bool delivered() override { return true; }
  void check_liveness() override {}

 protected:
  void start(const Put& /*put*/) override { finish_put(); }
};

enum class Data { plain, packs, spills };

void write_turns(std::byte* ring, Data kind, std::atomic<std::uint32_t>& turn) {
  std::array<bf16, 1024> data{};
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): any will do
  if (kind == Data::spills)
    std::ranges::generate(data, [&] { return std::bit_cast<bf16>(static_cast<std::uint16_t>(random())); });
  AnnexLaps::Bits<kTiles> laps{};
  const auto write = kind == Data::plain ? VectorCodec<Host>::write : VectorPacker<Host, Format::bf16>::write;
  for (std::uint32_t done = 0, position = 0; done < kTurns; turn = 2 * ++done - 1) {
    while (turn != 2 * done) std::this_thread::yield();
    for (; position < (done + 1) * kTurnTiles; position += kind == Data::plain ? 1 : tiles_sent(Format::bf16))
      write({&ring, 1, {position, kTiles}, 0, laps}, std::as_bytes(std::span{data}).data());
  }
}

/// Of the median turn, on the wire.
double gigabytes_a_second(Data kind, bool is_fenced) {
  const auto region = std::make_shared<Region>(bytes_with_annexes(kTiles), 8);
  const RegisteredMemory memory{1, region};
  Discarding nic;
  Path path{nic, 0, true};
  PeerTraffic traffic;
  Flow flow{path, traffic};
  std::uint64_t end = std::uint64_t{kTurns} * kTurnTiles;
  std::uint64_t fenced = 0;
  StreamSender sender{memory, {region->outbound(), 0, &end, is_fenced ? &fenced : nullptr, nullptr}};
  StreamSender::Leg& leg = sender.add({1, 0, {&flow}, 0});
  for (int route = 0; route < kRoutes; ++route) sender.add(route, {&leg, {}});
  sender.start(false);

  std::atomic<std::uint32_t> turn = 0;
  const std::jthread writer{write_turns, region->outbound().data(), kind, std::ref(turn)};
  std::vector<double> rates;
  for (std::uint32_t done = 0; done < kTurns; turn = 2 * ++done) {
    while (turn != 2 * done + 1) std::this_thread::yield();
    fenced += kTurnTiles;
    const std::uint64_t before = traffic.by_path[0].bytes.read();
    const Time start = Clock::now();
    while (sender.poll()) path.retire();
    const std::chrono::duration<double, std::nano> time = Clock::now() - start;
    rates.push_back(static_cast<double>(traffic.by_path[0].bytes.read() - before) / time.count());
  }
  std::ranges::sort(rates);
  return rates[kTurns / 2];
}

}  // namespace

int main() try {
  fmt::print("{:8}{:>10}{:>10}\n", "GB/s", "fenced", "scanned");
  for (const auto& [name, kind] : {std::pair{"plain", Data::plain}, {"packed", Data::packs}, {"noise", Data::spills}})
    fmt::print("{:8}{:10.1f}{:10.1f}\n", name, gigabytes_a_second(kind, true), gigabytes_a_second(kind, false));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
