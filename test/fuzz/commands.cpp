// Any command in a kernel's queue, and any get from a peer.

#include "lib/network/rma_protocol.hpp"
#include "test/fuzz/fuzz.hpp"

namespace tutti::detail {
namespace {

constexpr int kSize = 2;

bool lies_in(std::span<const std::byte> whole, std::span<const std::byte> part) {
  return part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size();
}

struct Sink final : Connection {
  explicit Sink(const Region& sender) : Connection("sink"), region(sender) {}
  bool progress() override { return false; }
  bool delivered() override { return true; }
  void check_liveness() override {}

  const Region& region;

 protected:
  void start(const Put& put) override {
    finish_put();
    require(fits(region.inbound(), put.data.empty() ? 0 : put.target, put.data.size(), put.cell),
            "a put fits the peer");
    if (put.data.empty() || put.cell == cell_in(offsetof(RmaInboundHead, gets), 0, 0)) return;
    require(put.target >= windows_offset(kSize), "data goes to a window");
    require(lies_in(region.inbound().subspan(windows_offset(kSize)), put.data) ||
                (put.data.size() <= 8 && lies_in(region.outbound(), put.data)),
            "data comes from a window, or is a value");
  }
};

}  // namespace

void fuzz(Input& input) {
  static const auto shared = std::make_shared<RmaRegion>(kSize, 4096);
  const RmaRegion& region = *shared;
  const RegisteredMemory memory{1, shared};
  Sink sink{region};
  Path path{sink, 0, input.below(2) != 0};
  PeerTraffic traffic;
  Flow flow{path, traffic};
  region.inbound_head().gets[0].from[1] = input.below(3) * input.below(200);
  for (const std::span part : {region.outbound(), region.inbound()}) {
    auto command = input.take<Command>();
    command.number = input.below(2);
    // Near the windows, which chance alone would seldom find.
    command.source += windows_offset(kSize), command.target += windows_offset(kSize);
    std::memcpy(&part[command_offset(1, 0, 1)], &command, sizeof command);
  }
  const Health health{OnFailure::report};
  RmaProtocol protocol{region, memory, health, 0, kSize, std::array{RmaProtocol::Route{1, 0, &flow}}};
  protocol.poll(), path.retire(), protocol.poll();
}

}  // namespace tutti::detail
