// Orders of events in failover that whole ranks meet too seldom, played by hand to node 0 of a pair.

#include <thread>

#include "lib/network/link.hpp"
#include "support/catch.hpp"

namespace tutti::detail {
namespace {

/// Delivers each put into a region at once.
class Wire final : public NicConnection {
 public:
  explicit Wire(const RegisteredMemory& to) : NicConnection("wire"), inbound_(to.region().inbound()) {}

  bool progress() override { return false; }
  bool delivered() override { return true; }
  void check_liveness() override {}
  QueuePairAddress address() const override { return {}; }
  void connect(const QpConfig&, const QueuePairAddress&) override {}
  using Connection::finish_put;

  std::span<const std::byte> last_data;

 protected:
  void start(const Put& put) override {
    last_data = put.data;
    std::ranges::copy(put.data, &inbound_[put.target]);
    publish(inbound_, put.cell, put.signal);
  }

 private:
  std::span<std::byte> inbound_;
};

struct Pair final : Nic {
  const Port& port() const override { return no_port; }
  std::unique_ptr<Registration> register_memory(std::span<std::byte>, Access) override { return nullptr; }
  std::unique_ptr<NicConnection> open() override { return std::make_unique<Wire>(far); }

  Port no_port;
  RegisteredMemory near{kControlMemory, std::make_shared<ControlRegion>(2)},
      far{kControlMemory, std::make_shared<ControlRegion>(2)};
  LinkStateTable states{PortPairs{{{0, 0, 0}, {1, 0, 0}, 1024}}, 0, 2};
};

TEST_CASE("a packet on a new connection stands in for the link state that no other is left to bring") {
  Pair pair;
  LinkStateTable& states = pair.states;
  Link link{{pair.open(), &pair}, pair.near, states, 0, 1, 0};
  link.go_down(Time{});

  LinkState last_heard{.version = 1};
  last_heard.ends[0][0].phase = {link.epoch(), LinkPhase::Step::connected};
  states.take(1, last_heard);
  for (const Time deadline = deadline_after(30s); states.own().ends[1][0].phase.step != LinkPhase::Step::verified;) {
    if (Clock::now() > deadline) FAIL("the link is never verified");
    link.reconnect(Clock::now());
    std::this_thread::yield();
  }
  link.reconnect(Clock::now());
  CHECK(!link.is_up());

  Wire wire{pair.near};
  Mailbox{pair.far, states, 1, 0, 0}.send(wire, {{Packet::Kind::ack, 1, 0}});
  link.reconnect(Clock::now());
  CHECK(link.is_up());
}

TEST_CASE("a mailbox keeps packets of any length whole, lap after lap") {
  Pair pair;
  Wire to_far{pair.far};
  Wire to_near{pair.near};
  Mailbox writer{pair.near, pair.states, 0, 1, 0};
  Mailbox reader{pair.far, pair.states, 1, 0, 0};
  const auto body_of = [](std::uint64_t number) {
    return Bytes(number * 7919 % (Packet::kLongestBody + 1), std::byte(number));
  };
  std::uint64_t read = 0;
  for (std::uint64_t written = 0; written < 200;) {
    for (; writer.room() >= Packet{{}, body_of(written)}.bytes(); ++written)
      writer.send(to_far, {{Packet::Kind::message, 0, 1}, body_of(written)});
    reader.receive(to_near, [&](const Packet& packet) { CHECK(std::ranges::equal(packet.body, body_of(read++))); });
    REQUIRE(read == written);
  }
}

TEST_CASE("a relay posts a packet from where it has landed, and nothing overwrites it until it has left") {
  Pair before;
  Pair after;
  Link in{{before.open(), &before}, before.near, before.states, 0, 1, 0};
  Link out{{after.open(), &after}, after.near, after.states, 0, 1, 0};
  auto& onward = static_cast<Wire&>(*out.connection());
  Wire to_relay{before.near};
  Mailbox source{before.far, before.states, 1, 0, 0};
  const Bytes body(Packet::kLongestBody, std::byte{7});
  source.send(to_relay, {{Packet::Kind::put, 1, 0}, body});
  in.receive([&](const Packet& packet) {
    REQUIRE(out.try_send(packet, &in));
    CHECK(onward.last_data.subspan(sizeof packet.head).data() == packet.body.data());
  });
  const auto has_room_again = [&] { return in.receive({}), !source.is_unread(); };
  CHECK(!has_room_again());

  SECTION("its put finishes") {
    onward.finish_put();
    CHECK(has_room_again());
  }
  SECTION("the next link dies") {
    out.go_down(Time{});
    CHECK(has_room_again());
  }
  SECTION("its own link dies") {
    in.go_down(Time{});
    LinkState offer{.version = 1};
    offer.ends[0][0].phase = {in.epoch(), LinkPhase::Step::offered};
    before.states.take(1, offer);
    const auto reconnects_within = [&](Seconds limit) {
      const LinkPhase& phase = before.states.own().ends[1][0].phase;
      for (const Time deadline = deadline_after(limit);
           phase.step == LinkPhase::Step::closed && Clock::now() < deadline;)
        in.reconnect(Clock::now()), std::this_thread::yield();
      return phase.step != LinkPhase::Step::closed;
    };
    CHECK(!reconnects_within(100ms));
    onward.finish_put();
    CHECK(reconnects_within(30s));
  }
}

}  // namespace
}  // namespace tutti::detail
