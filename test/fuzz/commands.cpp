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
    if (put.data.empty() || put.cell == cell_in(offsetof(InboundHead, gets), 0, 0)) return;
    require(put.target >= part_bytes(kSize), "data goes to a window");
    require(lies_in(region.inbound().subspan(part_bytes(kSize)), put.data) ||
                (put.data.size() <= 8 && lies_in(region.outbound(), put.data)),
            "data comes from a window, or is a value");
  }
};

}  // namespace

void fuzz(Input& input) {
  static const Region region{kSize, 0, 4096};
  std::vector<Peer> peers(kSize);
  peers[1].paths.emplace_back(std::make_unique<Sink>(region));
  region.inbound_head().gets[0].from[1] = input.below(3) * input.below(200);
  for (const std::span part : {region.outbound(), region.inbound()}) {
    auto command = input.take<Command>();
    command.number = input.below(2);
    // Near the windows, which chance alone would seldom find.
    command.source += part_bytes(kSize), command.target += part_bytes(kSize);
    std::memcpy(&part[command_offset(1, 0, 1, kSize)], &command, sizeof command);
  }
  RmaProtocol porter{region, peers, 0};
  porter.flush_all();
  porter.turn();
}

}  // namespace tutti::detail
