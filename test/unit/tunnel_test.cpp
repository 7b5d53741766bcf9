#include "lib/network/tunnel.hpp"

#include <algorithm>
#include <random>

#include "support/catch.hpp"

namespace tutti::detail {
namespace {

/// The two ends of a tunnel, whose packets the test carries.
struct Ends {
  static constexpr MemoryId kMemory = 9;
  static constexpr std::uint32_t kTarget = 64;

  Ends() { memories.add(kMemory, region.inbound()); }

  void post(std::span<const std::byte> data, std::uint64_t signal) { near.post({&memory, data, kTarget, 0, signal}); }
  std::deque<KeptPacket> due() {
    std::deque<KeptPacket> packets;
    while (const std::optional packet = near.next()) packets.emplace_back(*packet);
    return packets;
  }
  void deliver(const Packet& packet) {
    far.take(packet, [&](std::span<const std::byte> message) { messages.push_back(copy_of(message)); });
  }
  void acknowledge() {
    if (const std::optional ack = far.next()) near.take(*ack, {});
  }
  std::uint64_t signal() const { return word_at(region.inbound(), 0); }
  std::span<std::byte> target(std::size_t bytes) const { return region.inbound().subspan(kTarget, bytes); }

  Region region{4096, 128 << 10};
  RegisteredMemory memory{kMemory, nullptr};
  MemoryTable memories;
  Tunnel near{memories, 0, 1}, far{memories, 1, 0};
  std::vector<Bytes> messages;
};

TEST_CASE("a tunnel keeps puts and messages in order, though packets are lost, repeated and shuffled") {
  constexpr int kPuts = 20;
  constexpr std::size_t kBytes = 70'000;
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  Ends ends;
  std::vector<Bytes> sent;
  sent.reserve(kPuts);
  for (int number = 1; number <= kPuts; ++number)
    ends.post(sent.emplace_back(kBytes, std::byte(number)), number), ends.near.send_message(sent.back());

  for (int round = 0; !ends.near.delivered(); ++round, ends.acknowledge(), ends.near.rewind()) {
    REQUIRE(round < 1000);
    const std::deque packets = ends.due();
    for (std::size_t tries = 0; tries < packets.size(); ++tries) {
      ends.deliver(packets[random() % packets.size()]);
      // Only the put after the signalled one may have begun to land.
      REQUIRE(std::to_integer<unsigned>(ends.target(kBytes).back()) == ends.signal());
      REQUIRE(std::to_integer<unsigned>(ends.target(kBytes).front()) - ends.signal() <= 1);
    }
  }
  CHECK(ends.near.finished() == kPuts);
  CHECK(std::ranges::equal(ends.target(kBytes), sent.back()));
  CHECK((ends.messages == sent));
}

TEST_CASE("tiles land out of turn, but only once") {
  const Bytes tiles(kTileBytes, std::byte{1});
  Ends ends;
  ends.near.send_message(tiles);
  ends.near.post({.memory = &ends.memory, .data = tiles, .target = Ends::kTarget, .has_own_tiles = true});
  const std::deque packets = ends.due();
  ends.deliver(packets[1]);
  CHECK(std::ranges::equal(ends.target(kTileBytes), tiles));
  ends.acknowledge();
  CHECK(ends.near.finished() == 0);

  // A later lap, which no copy that a relay has kept may spoil.
  std::ranges::fill(ends.target(kTileBytes), std::byte{2});
  for (const int index : {1, 0, 1}) ends.deliver(packets[index]);
  CHECK(std::ranges::count(ends.target(kTileBytes), std::byte{2}) == kTileBytes);
  ends.acknowledge();
  CHECK(ends.near.finished() == 1);
}

}  // namespace
}  // namespace tutti::detail
