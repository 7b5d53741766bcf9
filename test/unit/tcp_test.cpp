#include "lib/transport/tcp.hpp"

#include "lib/base/socket.hpp"
#include "lib/network/regions.hpp"
#include "support/catch.hpp"

namespace tutti::detail {
namespace {

struct Receiver {
  Receiver() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
    sender = Fd{ends[0]};
    connection = std::make_unique<TcpConnection>("test", Fd{ends[1]}, memories);
    memories.add(9, region.inbound());
  }
  void feed(std::span<const std::byte> bytes) const {
    write_all(sender, bytes, deadline_after(1s));
    connection->progress();
  }

  GroupRegion region{2, 0};
  MemoryTable memories;
  Fd sender;
  std::unique_ptr<Connection> connection;
};

TEST_CASE("a put that trickles in signals only after its last byte") {
  const Receiver receiver;
  const struct {
    TcpConnection::Frame frame{9, 5, signal_cell(1, 1), kHeadBytes, 8};
    std::uint64_t data = 0x1122334455667788;
  } put;
  const std::uint64_t& cell = receiver.region.inbound_head().stripes[1].from[1];
  for (const std::byte byte : bytes_of(put)) {
    REQUIRE(cell == 0);
    receiver.feed(bytes_of(byte));
  }
  CHECK(cell == 5);
  CHECK(std::ranges::equal(receiver.region.inbound().subspan(kHeadBytes, 8), bytes_of(put.data)));
}

TEST_CASE("a frame that points outside the region breaks the connection") {
  using Frame = TcpConnection::Frame;
  const Frame frame = GENERATE(Frame{9, 1, 0, part_bytes(2) - 7, 8}, Frame{9, 1, 0, ~0U, 0}, Frame{9, 1, 0, 8, ~0ULL},
                               Frame{9, 1, 4, 0, 0}, Frame{9, 1, part_bytes(2), 0, 0}, Frame{8, 1, 0, 0, 0});
  const Receiver receiver;
  receiver.feed(bytes_of(frame));
  CHECK_THAT(receiver.connection->fault(), says("outside the region"));
}

}  // namespace
}  // namespace tutti::detail
