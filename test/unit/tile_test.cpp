// The wire format, as the host writes it and the proxy sends it.

#include <optional>
#include <random>

#include "lib/network/stream_sender.hpp"
#include "support/fixture.hpp"
#include "tutti/detail/protocol/bundle_codec.hpp"
#include "tutti/detail/protocol/group_view.hpp"
#include "unit/recorder.hpp"

namespace tutti::detail {
namespace {

using TileWords = std::array<std::uint64_t, kTileBytes / 8>;
constexpr std::size_t kDataWords = kTileDataBytes / 8;

void encode(std::byte* ring, RingPlace place, const TileWords& data, std::uint32_t marks) {
  VectorCodec<Host>::write({&ring, 1, place, marks}, std::as_bytes(std::span{data}).data());
}

/// Nothing unless all of it shows the lap.
std::optional<TileWords> decode(const std::byte* tile, std::uint64_t lap) {
  using Quarter = Words<Host, std::byte, Host::kPackBytes>;
  if (!VectorCodec<Host>::is_whole(tile, lap)) return std::nullopt;
  TileWords data{};
  for_each_pack<Host, Quarter>([&](std::uint32_t at) {
    Host::store_aligned(&std::as_writable_bytes(std::span{data})[at], VectorCodec<Host>::decode<Quarter>(tile, at));
  });
  data[kDataWords] = data[kDataWords + 1] = 0;
  return data;
}

TEST_CASE("a tile carries every bit in either lap, in the documented places") {
  const RingPlace place{GENERATE(0U, 1U), 1};
  const std::uint64_t lap = place.lap;
  const std::uint64_t others = GENERATE(std::uint64_t{0}, ~std::uint64_t{0});
  alignas(kTileBytes) TileWords wire{};
  auto* const tile = reinterpret_cast<std::byte*>(wire.data());
  for (std::size_t bit = 0; bit < 64 * kDataWords; ++bit) {
    TileWords data{};
    std::fill_n(data.begin(), kDataWords, others);
    data[bit / 64] ^= std::uint64_t{1} << bit % 64;
    encode(tile, place, data, kBulk);

    TileWords expected{};
    expected[kDataWords] = lap | std::uint64_t{kBulk} << 32, expected[kDataWords + 1] = lap;
    for (std::size_t word = 0; word < kDataWords; ++word) {
      expected[word] = (data[word] & ~kLapBit) | lap;
      expected[kDataWords + word % 2] |= data[word] >> 63 << word / 2;
    }
    if (wire != expected || decode(tile, lap) != data) FAIL("bit " << bit << " is wrong");
  }
  CHECK(decode(tile, lap ^ kLapBit) == std::nullopt);
}

TEST_CASE("a tile is not whole while any one word is of the last lap") {
  alignas(kTileBytes) std::array<TileWords, 2> wire{};
  const RingScan ring{std::as_bytes(std::span{wire})};
  for (std::uint64_t& word : wire[0]) {
    encode(reinterpret_cast<std::byte*>(wire.data()), {0, 2}, {}, 0);
    REQUIRE(ring.is_whole(0));
    word ^= kLapBit;
    CHECK_FALSE(ring.is_whole(0));
  }
}

/// Each put's first tile, and how many it has.
using Puts = std::vector<std::pair<std::size_t, std::size_t>>;

struct Sending {
  static constexpr std::uint32_t kTiles = 1024;

  /// It sends every `stride`th piece.
  explicit Sending(int stride = 1) { follow_routes(stride); }

  void follow_routes(int stride) {
    for (int route = 0; route < kRoutes; route += stride) sender.add(route, {&leg, {}});
    sender.start(false);
  }

  void write(std::uint32_t begin, std::uint32_t end, std::uint32_t last_marks = 0) const {
    for (std::uint32_t position = begin; position != end; ++position)
      encode(region->outbound().data(), {position, kTiles}, {}, position + 1 == end ? last_marks : 0);
  }
  Puts posted() {
    while (sender.poll()) continue;
    Puts puts;
    for (; seen < connection.targets.size(); ++seen)
      puts.emplace_back(connection.targets[seen] / kTileBytes, connection.lengths[seen] / kTileBytes);
    return puts;
  }
  void finish(int puts) {
    while (puts-- > 0) connection.finish_put();
    path.retire();
  }

  std::shared_ptr<Region> region = std::make_shared<Region>(bytes_with_annexes(kTiles), 8);
  RegisteredMemory memory{1, region};
  Recorder connection;
  Path path{connection, 0, true};
  PeerTraffic traffic;
  Flow flow{path, traffic};
  std::size_t seen = 0;
  std::uint64_t asked = 0, fenced = 0;
  StreamSender sender{memory, {region->outbound(), 0, &asked, &fenced, nullptr}};
  StreamSender::Leg& leg = sender.add({1, 0, {&flow}, 0});
};

TEST_CASE("a piece is posted when it is whole or flushed, and in order") {
  Sending stream;
  stream.write(1, 40);
  CHECK(stream.posted().empty());
  stream.write(0, 1);
  CHECK(stream.posted() == Puts{{0, 32}});
  stream.write(40, 70, kFlush);
  CHECK(stream.posted() == Puts{{32, 32}, {64, 6}});

  stream.asked = 70;
  stream.finish(2);
  CHECK(stream.sender.undelivered() == only(1));
  stream.finish(1);
  CHECK(stream.sender.undelivered() == 0);
  stream.asked = 71;
  CHECK(stream.sender.undelivered() == only(1));
}

TEST_CASE("fenced tiles are posted unread") {
  Sending stream;
  stream.fenced = 40;
  CHECK(stream.posted() == Puts{{0, 32}, {32, 8}});
}

TEST_CASE("runs cover a stream exactly and never wrap, wherever fences and ends fall") {
  std::mt19937 random{test_seed()};
  Sending stream;
  std::size_t posted = 0;
  for (std::uint32_t written = 0; written < 100 * Sending::kTiles;) {
    if (written == stream.asked) stream.asked += 1 + random() % 1500;
    const auto next = static_cast<std::uint32_t>(std::min(written + 1 + random() % 200, stream.asked));
    if (random() % 2) stream.fenced = written + random() % (next - written);
    stream.write(written, next, next == stream.asked ? kFlush : 0), written = next;
    for (Puts puts; !(puts = stream.posted()).empty(); stream.finish(static_cast<int>(puts.size()))) {
      for (const auto& [first, tiles] : puts) {
        REQUIRE((first == posted % Sending::kTiles && first + tiles <= Sending::kTiles));
        posted += tiles;
      }
    }
    REQUIRE(written - posted < (written == stream.asked ? 1 : lead_of(Sending::kTiles) / 4));
  }
}

TEST_CASE("the annexes of a piece go ahead of it in one put, fenced or not") {
  Sending stream;
  std::mt19937_64 random{test_seed()};
  std::array<std::uint64_t, 256> data{};
  AnnexLaps::Bits<Sending::kTiles> laps{};
  for (std::uint32_t position = 0; position < 66; position += 3) {
    std::ranges::generate(data, [&] { return position == 6 || position == 12 || position == 63 ? random() : 0; });
    auto* const ring = stream.region->outbound().data();
    VectorPacker<Host, Format::bf16>::write({&ring, 1, {position, Sending::kTiles}, 0, laps},
                                            std::as_bytes(std::span{data}).data());
  }
  stream.fenced = GENERATE(0, 64);
  CHECK(stream.posted() == Puts{{Sending::kTiles + 2, 3}, {0, 32}, {Sending::kTiles + 21, 1}, {32, 32}});
  CHECK(stream.traffic.by_path[0].bytes.read() == (64 + 4) * kTileBytes);
  CHECK(stream.traffic.by_path[0].bytes_given.read() == (64 + 22) * kTileBytes);
}

TEST_CASE("a relay waits only for the pieces that pass through it") {
  Sending stream{2};
  stream.write(0, 32), stream.write(64, 66, kFlush);
  CHECK(stream.posted() == Puts{{0, 32}, {64, 2}});
}

TEST_CASE("routes change in the middle of a piece, once the puts before have finished") {
  Sending stream{2};
  const std::uint32_t position = GENERATE(10, 40);  // in a piece that passes through it, and in one that does not
  stream.write(0, 96);
  stream.sender.stop_at(position);
  CHECK(stream.posted() == Puts{{0, std::min(position, 32U)}});
  CHECK(!stream.sender.is_drained());
  stream.finish(1);
  REQUIRE(stream.sender.is_drained());
  stream.sender.forget_routes();

  SECTION("to all pieces") {
    stream.follow_routes(1);
    CHECK(stream.posted() == (position == 10 ? Puts{{10, 22}, {32, 32}, {64, 32}} : Puts{{40, 24}, {64, 32}}));
  }
  SECTION("to every other piece") {
    stream.follow_routes(2);
    CHECK(stream.posted() == (position == 10 ? Puts{{10, 22}, {64, 32}} : Puts{{64, 32}}));
  }
  SECTION("to none") {
    stream.sender.start(false), stream.asked = 96;
    CHECK(stream.posted().empty());
    CHECK(stream.sender.undelivered() == 0);
  }
}

TEST_CASE("nothing is posted half a lap after an unfinished put") {
  Sending stream;
  stream.write(0, Sending::kTiles);
  CHECK(stream.posted().size() == 16);
  stream.finish(7);
  CHECK(stream.posted().empty());
  stream.finish(1);
  CHECK(stream.posted().size() == 8);
}

}  // namespace
}  // namespace tutti::detail
