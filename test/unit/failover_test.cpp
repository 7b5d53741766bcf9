// Orders of events in failover that whole ranks meet too seldom, played by hand to rank 0 of a pair.

#include "lib/network/failover.hpp"

#include <thread>

#include "lib/base/socket.hpp"
#include "support/catch.hpp"

namespace tutti::detail {
namespace {

/// Delivers each put into a region at once.
class Wire final : public RdmaConnection {
 public:
  explicit Wire(const Region& to) : RdmaConnection("wire"), inbound_(to.inbound()) {}

  bool progress() override { return false; }
  bool delivered() override { return true; }
  void check_liveness() override {}
  QueuePairAddress address() const override { return {}; }
  void connect(const QpConfig&, const QueuePairAddress&) override {}

 protected:
  void start(const Put& put) override {
    std::ranges::copy(put.data, &inbound_[put.target]);
    publish(inbound_, put.cell, put.signal);
  }

 private:
  std::span<std::byte> inbound_;
};

struct Pair final : Nic {
  Pair() {
    peers[0].rdma_paths[1] = peers[1].rdma_paths[0] = 1;
    peers[1].paths.emplace_back(open(near, 0)).nic = this;
  }
  const Port& port() const override { return no_port; }
  std::unique_ptr<RdmaConnection> open(const Region&, int) override { return std::make_unique<Wire>(far); }

  void hear(const LinkState& bulletin) const {
    const std::span bytes = bytes_of(bulletin);
    Wire wire{near};
    Mailbox{far, 1, 0, 0, 2}.send(wire, {{Letter::Kind::bulletin, 1, 0}, {bytes.begin(), bytes.end()}});
  }

  Port no_port;
  Region near{2, 0}, far{2, 0};
  std::array<Peer, 2> peers;
};

TEST_CASE("a letter on a revived path stands in for the bulletin that no other path is left to bring") {
  Pair pair;
  LinkStateTable board{pair.peers, 0};
  Link link{pair.near, board, pair.peers[1].paths[0], 0, 1, 0, 2};
  link.go_down(Time{});

  LinkState last_heard{.version = 1};
  last_heard.ends[0][0].stage = {link.incarnation(), Stage::Phase::connected};
  board.take(1, last_heard);
  for (const Time deadline = deadline_after(30s); board.own().ends[1][0].stage.phase != Stage::Phase::proved;) {
    if (Clock::now() > deadline) FAIL("the path is never proved");
    link.revive(Clock::now());
    std::this_thread::yield();
  }
  link.revive(Clock::now());
  CHECK(!link.up());

  pair.hear({.version = 2});
  link.revive(Clock::now());
  CHECK(link.up());
}

TEST_CASE("late gossip that a peer has closed does not hide that it has failed since") {
  const auto [before, after] =
      GENERATE(table<Farewell, Farewell>({{Farewell::none, Farewell::closed}, {Farewell::failed, Farewell::failed}}));
  Pair pair;
  Failover failover{pair.near, pair.peers, 0, Log{0, LogLevel::off}};
  publish(pair.near.inbound(), farewell_cell(1), static_cast<std::uint64_t>(before));
  pair.hear({.version = 1, .closed = 1});
  failover.turn(Clock::now(), true);
  CHECK(farewell_of(pair.near, 1) == after);
}

}  // namespace
}  // namespace tutti::detail
