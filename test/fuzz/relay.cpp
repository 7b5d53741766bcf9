// Any header line and signal in a relay's slot.

#include "lib/network/slot_protocol.hpp"
#include "test/fuzz/fuzz.hpp"

namespace tutti::detail {
namespace {

constexpr int kSize = 5;

struct Sink final : Connection {
  Sink() : Connection("sink") {}
  bool progress() override { return false; }
  bool delivered() override { return true; }
  void check_liveness() override {}

 protected:
  void start(const Put& put) override {
    const std::size_t within = (put.target - kHeadBytes) % kSlotBytes;
    require(within + put.data.size() <= kSlotBytes, "a put stays in its slot");
  }
};

}  // namespace

/// Rank 1 relays from rank 0 to ranks 2 and 3 on one branch, and to rank 4 on another.
void fuzz(Input& input) {
  static const Region region{kSize, 0};
  const Path path{std::make_unique<Sink>()};
  std::vector<Peer> peers(kSize);
  peers[0].branches[0] = {{&path, {2, 3}}, {&path, {4}}};
  Scheduler scheduler{peers, Options{}};
  region.inbound_head().stripes[0].from[0] = input.below(4);
  for (const std::uint64_t sequence : {1, 2})
    std::ranges::copy(input.take<std::array<std::byte, kLineBytes>>(),
                      &region.inbound()[slot_offset(0, sequence, 0, kSize)]);
  SlotProtocol{region, peers, 1, scheduler, 0}.relay();
}

}  // namespace tutti::detail
