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

/// Rank 1 relays from rank 0 to ranks 2 and 3 on one subtree, and to rank 4 on another.
void fuzz(Input& input) {
  static const auto shared = std::make_shared<GroupRegion>(kSize, 0);
  const GroupRegion& region = *shared;
  const RegisteredMemory memory{1, shared};
  Sink sink;
  Path path{sink, 0, true};
  GroupTraffic traffic;
  Flow flow{path, traffic[2]};
  Subtrees subtrees(kSize);
  subtrees[0][0] = {{{&flow}, {2, 3}}, {{&flow}, {4}}};
  region.inbound_head().stripes[0].from[0] = input.below(4);
  for (const std::uint64_t sequence : {1, 2})
    std::ranges::copy(input.take<std::array<std::byte, kLineBytes>>(),
                      &region.inbound()[slot_offset(0, sequence, 0, kSize)]);
  SlotProtocol{region, memory, 1, subtrees, Scheduler{false, {}}, traffic, 0}.poll();
}

}  // namespace tutti::detail
