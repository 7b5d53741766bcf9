// The format of bundles, as the host writes and reads them.

#include <algorithm>
#include <cstring>
#include <random>

#include "lib/network/ring_scan.hpp"
#include "support/fixture.hpp"
#include "tutti/detail/protocol/bundle_codec.hpp"
#include "tutti/detail/protocol/group_view.hpp"

namespace tutti::detail {
namespace {

template <class Element>
struct Bundles {
  static constexpr Format kFormat = sizeof(Element) == 2 ? Format::bf16 : Format::f32;
  static constexpr std::uint32_t kSent = tiles_sent(kFormat), kRingTiles = 128, kValues = 992;
  static constexpr int kMantissaBits = 8 * sizeof(Element) - 9;
  using Data = std::array<Element, 1024>;
  using Packer = VectorPacker<Host, kFormat>;

  /// All have one exponent, but for so many that lie far from it.
  Data with_outliers(std::size_t outliers) {
    Data data{};
    const auto with = [&](std::uint32_t exponent) {
      return static_cast<Element>((random() & ~(0xffU << kMantissaBits)) | exponent << kMantissaBits | 1);
    };
    for (std::size_t i = 0; i < kValues; ++i) data[i] = i < outliers ? with(random() % 2 ? 100 : 150) : with(120);
    std::shuffle(data.begin(), data.begin() + kValues, random);
    return data;
  }

  void write(std::uint32_t position, const Data& data) {
    auto* const to = ring.data();
    Packer::write({&to, 1, {position, kRingTiles}, kFlush, laps}, std::as_bytes(std::span{data}).data());
  }
  bool reads(std::uint32_t position, const Data& expected) {
    using Value = Words<Host, std::byte, Host::kPackBytes>;
    Packer packer{};
    if (!packer.load(ring.data(), {position, kRingTiles})) return false;
    Data got{};
    for_each_pack<Host, Value, kFormat>([&](std::uint32_t at) {
      Host::store_aligned(&std::as_writable_bytes(std::span{got})[at], packer.template decode<Value>(at));
    });
    REQUIRE(std::equal(got.begin(), got.begin() + kValues, expected.begin()));
    return true;
  }
  /// What the proxy makes of the bundle at `position`.
  std::size_t annexes_at(std::uint32_t position) const {
    std::size_t bundles = 0;
    std::size_t annexes = 0;
    for (std::uint32_t at = position; at != position + kSent; ++at) {
      REQUIRE((scan.is_whole(at) && (scan.marks(at) & kFlush) == (at + 1 == position + kSent)));
      bundles += scan.for_each_spill(at, at + 1, [&](auto bytes) { annexes += bytes.size() / kTileBytes; });
    }
    REQUIRE(bundles == 1);
    return annexes;
  }

  alignas(kTileBytes) std::array<std::byte, bytes_with_annexes(kRingTiles)> ring{};
  AnnexLaps::Bits<kRingTiles> laps{};
  RingScan scan{ring};
  std::mt19937 random{test_seed()};
};

TEMPLATE_TEST_CASE("a bundle takes nine exceptions, and its annex any more, at every place of a ring", "",
                   std::uint16_t, std::uint32_t) {
  Bundles<TestType> stream;
  for (std::uint32_t position = 0; position < 30 * stream.kRingTiles; position += stream.kSent) {
    const std::size_t outliers = stream.random() % 13;
    const auto data = stream.with_outliers(outliers);
    REQUIRE_FALSE(stream.reads(position, data));
    stream.write(position, data);
    REQUIRE(stream.reads(position, data));
    REQUIRE(stream.annexes_at(position) == (outliers > 9));
  }
}

TEMPLATE_TEST_CASE("a bundle carries any bits", "", std::uint16_t, std::uint32_t) {
  Bundles<TestType> stream;
  std::uint32_t position = 0;
  const auto check = [&](const auto& data) {
    stream.write(position, data);
    REQUIRE(stream.reads(position, data));
    return stream.annexes_at(std::exchange(position, position + stream.kSent));
  };
  typename Bundles<TestType>::Data data{};
  // Zeros, subnormals, infinities and NaNs among them.
  for (std::uint32_t top = 0; top < 1 << 9; ++top) {
    data.fill(static_cast<TestType>(top << stream.kMantissaBits | top % 3));
    CHECK(check(data) == 0);
    for (std::size_t i = 0; i < 9; ++i) data[stream.random() % stream.kValues] = static_cast<TestType>(stream.random());
    check(data);
    std::ranges::generate(data, [&] { return static_cast<TestType>(stream.random()); });
    CHECK(check(data) == 1);
  }
}

TEST_CASE("a bundle is not whole while any word of its annex is from the last use, however long ago") {
  constexpr std::uint32_t kRingTiles = Bundles<std::uint16_t>::kRingTiles;
  Bundles<std::uint16_t> stream;
  const std::span annex = std::span{stream.ring}.subspan(std::size_t{kRingTiles} * kTileBytes, kTileBytes);
  std::uint32_t position = 0;
  for (std::size_t word = 0; word < kTileBytes; word += 8) {
    for (std::size_t laps = word / 8 % 3; laps != 0; --laps, position += kRingTiles)
      stream.write(position, stream.with_outliers(0));
    const std::vector before(annex.begin(), annex.end());
    const auto data = stream.with_outliers(50);
    stream.write(position, data);
    const std::vector after(annex.begin(), annex.end());
    std::memcpy(&annex[word], &before[word], 8);
    CHECK_FALSE((stream.reads(position, data) || stream.scan.is_whole(position)));
    std::ranges::copy(after, annex.begin());
    CHECK((stream.reads(position, data) && stream.scan.is_whole(position)));
    position += kRingTiles;
  }
}

}  // namespace
}  // namespace tutti::detail
