#include "lib/transport/tcp.hpp"

#include <algorithm>

#include "lib/base/bytes.hpp"
#include "lib/base/socket.hpp"
#include "lib/network/tunnel.hpp"
#include "lib/transport/landing.hpp"
#include "support/catch.hpp"

namespace tutti::detail {
namespace {

using Frame = TcpConnection::Frame;

constexpr std::uint32_t kPartBytes = 128 << 10;

/// No byte is 0, which is what a region starts with.
Bytes payload_of(std::size_t bytes) {
  Bytes payload(bytes);
  for (std::size_t at = 0; at < bytes; ++at) payload[at] = static_cast<std::byte>(1 + at % 251);
  return payload;
}

Bytes stream_of(std::initializer_list<Frame> frames) {
  Bytes stream;
  for (const Frame& frame : frames) {
    std::ranges::copy(bytes_of(frame), std::back_inserter(stream));
    std::ranges::copy(payload_of(frame.bytes), std::back_inserter(stream));
  }
  return stream;
}

struct Receiver {
  Receiver() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
    sender = Fd{ends[0]};
    connection = std::make_unique<TcpConnection>("test", Fd{ends[1]}, memories, 64 << 10);
    memories.add(9, region.inbound());
  }
  void feed(std::span<const std::byte> bytes) const {
    write_all(sender, bytes, deadline_after(1s));
    connection->progress();
  }

  std::uint64_t word(std::uint32_t offset) const { return word_at(region.inbound(), offset); }
  std::span<const std::byte> data_of(const Frame& put) const { return region.inbound().subspan(put.target, put.bytes); }
  bool has_landed(const Frame& put) const {
    return std::ranges::equal(data_of(put), payload_of(put.bytes)) &&
           (put.cell == Put::kNoCell || word(put.cell) == put.signal);
  }
  /// Whether the data that has landed so far ends between two words, if it ends early.
  bool shows_whole_words(const Frame& put) const {
    const std::size_t landed = put.bytes - std::ranges::count(data_of(put), std::byte{0});
    return landed == 0 || landed == put.bytes || (put.target + landed) % 8 == 0;
  }

  Region region{kPartBytes, kPartBytes};
  MemoryTable memories;
  Fd sender;
  std::unique_ptr<TcpConnection> connection;
};

TEST_CASE("a put that trickles in never shows a part of a word, and signals only after its last byte") {
  const Frame put{9, 5, 8, GENERATE(64U, 67U), GENERATE(8U, 40U, 43U)};
  const std::size_t step = GENERATE(1, 3, 13);
  const Receiver receiver;
  const Bytes stream = stream_of({put});
  for (std::size_t at = 0; at < stream.size(); at += step) {
    REQUIRE(receiver.word(put.cell) == 0);
    receiver.feed(std::span{stream}.subspan(at, std::min(step, stream.size() - at)));
    REQUIRE(receiver.shows_whole_words(put));
  }
  CHECK(receiver.has_landed(put));
}

TEST_CASE("several frames in one read all land, wherever the read ends") {
  const std::initializer_list<Frame> puts{
      {9, 1, 0, 64, 24}, {9, 2, 8, 0, 0}, {9, 0, Put::kNoCell, 101, 13}, {9, 3, 16, 128, 32}};
  const Bytes stream = stream_of(puts);
  for (std::size_t cut = 0; cut < stream.size(); ++cut) {
    const Receiver receiver;
    receiver.feed(std::span{stream}.first(cut));
    for (const Frame& put : puts) REQUIRE(receiver.shows_whole_words(put));
    receiver.feed(std::span{stream}.subspan(cut));
    for (const Frame& put : puts) REQUIRE(receiver.has_landed(put));
  }
}

TEST_CASE("a put that takes more than one read lands in one call") {
  const Frame put{9, 1, 0, 67, 70'000};
  const Receiver receiver;
  receiver.feed(stream_of({put}));
  CHECK(receiver.has_landed(put));
}

TEST_CASE("a tunnel's fragments never show a part of a word") {
  const Frame put{9, 1, 0, GENERATE(64U, 67U), 70'000};
  const Receiver receiver;
  const RegisteredMemory memory{put.memory, nullptr};
  Tunnel near{receiver.memories, 0, 1};
  Tunnel far{receiver.memories, 1, 0};
  near.post({&memory, payload_of(put.bytes), put.target, put.cell, put.signal});
  while (const std::optional fragment = near.next()) {
    far.take(*fragment, {});
    REQUIRE(receiver.shows_whole_words(put));
  }
  CHECK(receiver.has_landed(put));
}

TEST_CASE("landing writes its bytes and no others, at any alignment") {
  for (std::size_t target = 0; target < 16; ++target) {
    for (std::size_t bytes = 0; bytes < 112; ++bytes) {
      const Bytes payload = payload_of(bytes);
      Bytes part(128);
      Bytes expected = part;
      land(part, target, payload);
      std::ranges::copy(payload, &expected[target]);
      REQUIRE(part == expected);
    }
  }
}

TEST_CASE("an ack counts whole puts, and comes with a put or alone") {
  const Receiver receiver;
  const Bytes stream = stream_of({{9, 1, 0, 64, 8}, {TcpConnection::kNoMemory, 0, 0, 0, 0, 2}, {9, 2, 0, 64, 16, 3}});
  receiver.feed(std::span{stream}.first(stream.size() - 1));
  CHECK(receiver.connection->acks() == 5);
  for (const std::size_t more : {0, 1}) {
    receiver.feed(std::span{stream}.last(more));
    REQUIRE(receiver.connection->owes_ack());
    receiver.connection->send_ack();
    Frame answer{};
    read_all(receiver.sender, writable_bytes_of(answer), deadline_after(1s));
    CHECK((answer.memory == TcpConnection::kNoMemory && answer.ack == 1 && !receiver.connection->owes_ack()));
  }
}

TEST_CASE("a frame that points outside the region breaks the connection") {
  const Frame frame = GENERATE(Frame{9, 1, 0, kPartBytes - 7, 8}, Frame{9, 1, 0, ~0U, 0}, Frame{9, 1, 0, 8, ~0U},
                               Frame{9, 1, 4, 0, 0}, Frame{9, 1, kPartBytes, 0, 0}, Frame{8, 1, 0, 0, 0});
  const Receiver receiver;
  receiver.feed(bytes_of(frame));
  CHECK_THAT(receiver.connection->fault(), says("outside the region"));
}

}  // namespace
}  // namespace tutti::detail
