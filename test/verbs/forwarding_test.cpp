// Paths that a neighbour's NIC turns round: choosing them, their label, their window and their waves.

#include <map>

#include "lib/network/link.hpp"
#include "support/variables.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using softnic::Event;
using softnic::spark_ring;

constexpr const char* kRelayed = "1:direct 1:direct 2:relayed 3:direct 3:direct";
constexpr const char* kForwarded = "1:direct 1:direct 2:forwarded 2:forwarded 3:direct 3:direct";

TEST_CASE("forwarding is used where it works and is no slower than relaying") {
  const auto kinds = [](
                         const Hardware& hardware, const Adjust& adjust = [](Options&) {}) {
    std::string seen;
    run_on(hardware, static_cast<int>(hardware.size() / 4), [&](Rank& rank) {
      adjust(rank.options);
      Communicator comm{rank.options};
      if (rank.index() == 0) seen = kinds_of(comm.describe());
      play(rank, {{allreduce(DType::f32, Op::sum, 100)}, {allreduce(DType::f32, Op::sum, 5000)}}, comm);
    });
    return seen;
  };
  constexpr double kCrawl = 15'000;  // 40 ms a probe, by which a forwarded path then wins
  const Hardware fast = with_slow_wires(spark_ring(4, Forwarding::nic), kCrawl);
  CHECK(kinds(fast) == kForwarded);
  CHECK_THAT(kinds(fast, [](Options& o) { o.wave_mode = WaveMode::balanced32; }),
             says("2:forwarded 2:forwarded 2:forwarded 2:forwarded"));
  CHECK(kinds(with_slow_wires(spark_ring(6, Forwarding::nic), kCrawl)) ==
        "1:direct 1:direct 2:forwarded 2:forwarded 3:relayed 4:forwarded 4:forwarded 5:direct 5:direct");

  Hardware slow = spark_ring(4, Forwarding::kernel);
  for (softnic::Device& device : slow) device.forward_ns = 40e6;
  CHECK(kinds(slow) == kRelayed);

  Hardware one_left = with_slow_wires(fast);
  for (const int device : {4, 6, 12}) one_left[device].forwarding = Forwarding::off;
  CHECK(kinds(one_left) == kRelayed);
  one_left[12].forwarding = Forwarding::nic;
  CHECK(kinds(one_left) == kRelayed);
}

TEST_CASE("two ranks meet through a node that is in neither") {
  const auto quiet = [](Options& options) { options.log = LogLevel::error; };
  for (const auto& paths : described_on(spark_ring(4, Forwarding::nic), 2, quiet, {0, 2})) {
    REQUIRE(std::ranges::count(paths, PathKind::forwarded, &PathInfo::kind) == 2);
    CHECK(paths[0].local.device[10] != paths[1].local.device[10]);  // the PCIe link
  }
}

TEST_CASE("forwarded paths alone have the flow label, and fit the MTU of the node between") {
  Hardware hardware = spark_ring(4, Forwarding::nic);
  hardware[4].mtu = 1024;
  std::vector<softnic::QueuePairInfo> pairs;
  run_on(hardware, 4, [&](Rank& rank) {
    rank.options.peer_hca_maps = kUsualMaps, rank.options.traffic_class = 106;
    Communicator comm{rank.options};
    if (rank.index() == 0) pairs = softnic::queue_pairs();
    play(rank, {{allreduce(DType::f32, Op::sum, 1 << 18)}}, comm);
  });
  CHECK(pairs.size() == 24);
  CHECK(std::ranges::count(pairs, true, &softnic::QueuePairInfo::forwarded) == 8);
  for (const auto& pair : pairs) {
    CHECK((pair.forwarded ? pair.flow_label == 16383 : pair.flow_label > 0 && pair.flow_label < 16383));
    CHECK(pair.traffic_class == 106);
    if (pair.device == "node0_rocep1s0f0") CHECK(pair.mtu == (pair.forwarded ? 1024 : 4096));
  }
}

TEST_CASE("the window keeps a hairpin queue of 64 KiB from dropping", "[ring]") {
  const auto drops_with = [](std::size_t window, const char* maps) {
    run_on(spark_ring(4, Forwarding::nic), 4, [&](Rank& rank) {
      rank.options.peer_hca_maps = maps, rank.options.forward_window = window;
      play(rank, {{allreduce(DType::bf16, Op::sum, 1 << 20)}, {allgather(DType::u8, 1, 1 << 20)}});
    });
    return softnic::drops();
  };
  CHECK(drops_with(0, kUsualMaps) > 0);
  CHECK(drops_with(128 << 10, kUsualMaps) > 0);
  CHECK(drops_with(Options{}.forward_window, kUsualMaps) == 0);
  CHECK(drops_with(Options{}.forward_window, kFourPathMaps) == 0);
  CHECK(drops_with(8203, kUsualMaps) == 0);  // which must not cut a word
}

/// A put of payload, and whether all that its rank had posted before was acknowledged by then.
struct Post {
  Event event;
  bool after_silence;
};

std::size_t gossip_bytes() { return detail::Packet{{}, detail::bytes_of(detail::LinkState{})}.bytes(); }

/// With the header.
constexpr std::size_t bytes_in(std::size_t pieces) {
  return (pieces * detail::kPieceTiles - 1) * detail::kTileDataBytes;
}

/// Each rank's posts for a script on the usual ring. The window is off, so that a put is one post, and so is the
/// calibration, so that the first call starts a piece.
std::array<std::vector<Post>, 4> posts_of(const Script& script, const Adjust& adjust) {
  run_on(spark_ring(4, Forwarding::nic), 4, [&](Rank& rank) {
    rank.options.peer_hca_maps = kUsualMaps, rank.options.forward_window = 0;
    rank.options.algorithm = Algorithm::one_shot, rank.options.blocks = 1, rank.options.wave_threshold = bytes_in(1);
    adjust(rank.options);
    Communicator comm{rank.options};
    if (rank.index() == 0) softnic::record_events(true);
    play(rank, script, comm);
    softnic::record_events(false);
    rank.meet();
  });
  std::array<std::vector<Post>, 4> posts;
  std::array<int, 4> unacknowledged{};
  for (const Event& event : softnic::events()) {
    if (event.bytes <= 1024 || event.bytes == gossip_bytes()) continue;  // signals, heartbeats and link states
    const int node = event.device[4] - '0';
    if (event.kind == Event::Kind::post) posts[node].push_back({event, unacknowledged[node] == 0});
    unacknowledged[node] += event.kind == Event::Kind::post ? 1 : -1;
  }
  return posts;
}

/// `n` and `p` are direct puts to the next and previous node; `N` and `P` are forwarded by those.
char letter_of(const Event& event) { return (event.forwarded ? "NP" : "np")[event.device.back() - '0']; }

/// The waves that a rank's posts fall into, each as its sorted letters.
Strings waves_of(const std::vector<Post>& posts) {
  Strings waves;
  for (const Post& post : posts) {
    if (post.after_silence) waves.emplace_back();
    if (waves.back().find(letter_of(post.event)) == std::string::npos) waves.back() += letter_of(post.event);
    std::ranges::sort(waves.back());
  }
  return waves;
}

TEST_CASE("each wave mode posts in its order, and a wave waits for the one before") {
  const auto [mode, even, odd] = GENERATE(table<WaveMode, Strings, Strings>({
      {WaveMode::two, {"np", "NP"}, {"np", "NP"}},
      {WaveMode::opposite_first, {"NP", "np"}, {"NP", "np"}},
      {WaveMode::mixed2, {"Pn", "Np"}, {"Pn", "Np"}},
      {WaveMode::strict3, {"np", "N", "P"}, {"np", "P", "N"}},
  }));
  const int pieces = GENERATE(1, 8);
  CAPTURE(detail::name_of(mode), pieces);
  const auto posts = posts_of({{allgather(DType::u8, 1, bytes_in(pieces))}},
                              [mode = mode](Options& options) { options.wave_mode = mode; });
  for (int node = 0; node < 4; ++node) {
    const Strings& waves = node % 2 == 0 ? even : odd;
    const auto wave_of = [&](char letter) {
      return std::ranges::find_if(waves, [&](const auto& wave) { return wave.find(letter) != std::string::npos; });
    };
    CAPTURE(node, waves_of(posts[node]));
    REQUIRE(std::ssize(posts[node]) == 3 * pieces);
    CHECK(wave_of(letter_of(posts[node][0].event)) == waves.begin());
    for (std::size_t i = 1; i < posts[node].size(); ++i) {
      const auto before = wave_of(letter_of(posts[node][i - 1].event));
      const auto now = wave_of(letter_of(posts[node][i].event));
      if (now != before) CHECK(posts[node][i].after_silence);
      CHECK((now >= before || (pieces > 1 && now == waves.begin())));  // late pieces start another round
    }
  }
}

TEST_CASE("below the threshold, or with it at 0, nothing waits") {
  const auto [bytes, threshold, waves] =
      GENERATE(table<std::size_t, std::size_t, std::size_t>({{4096, 4096, 2}, {4095, 4096, 1}, {4096, 0, 1}}));
  const auto adjust = [threshold = threshold](Options& options) { options.wave_threshold = threshold; };
  for (const auto& posts : posts_of({{allgather(DType::u8, 1, bytes)}}, adjust)) CHECK(waves_of(posts).size() == waves);
}

TEST_CASE("balanced32 never waits, and rotates its first device") {
  const auto adjust = [](Options& options) {
    options.wave_mode = WaveMode::balanced32, options.peer_hca_maps = kFourPathMaps;
  };
  for (const auto& posts : posts_of(Script(8, {allgather(DType::u8, 1, bytes_in(1))}), adjust)) {
    REQUIRE(posts.size() == 24);
    for (std::size_t call = 0; call < 8; ++call) {
      // Counted from the device whose turn it is, they come in order before any comes again.
      std::vector<std::size_t> places;
      for (const Post& post : std::span{posts}.subspan(3 * call, 3)) {
        const std::size_t device =
            (post.event.device.find("P2") != std::string::npos ? 2 : 0) + (post.event.device.back() - '0');
        CHECK((places.empty() || !post.after_silence));
        places.push_back((device - (call + 1)) % 4);
      }
      CAPTURE(call, places);
      CHECK((places[0] < places[1] && (places[1] < places[2] || places[2] == places[0] || places[2] == places[1])));
    }
  }
}

TEST_CASE("calls of all sizes stay exact in every wave mode", "[ring]") {
  const WaveMode mode =
      GENERATE(WaveMode::two, WaveMode::opposite_first, WaveMode::mixed2, WaveMode::strict3, WaveMode::balanced32);
  CAPTURE(detail::name_of(mode));
  Hardware hardware = spark_ring(4, Forwarding::nic);
  // So that small calls come while a large one's last wave is still held.
  for (const int device : {0, 1, 2, 3}) hardware[device].slowdown = 30;
  run_on(hardware, 4, [&](Rank& rank) {
    rank.options.wave_mode = mode, rank.options.wave_threshold = 4096;
    rank.options.peer_hca_maps = mode == WaveMode::balanced32 ? kFourPathMaps : kUsualMaps;
    play(rank, random_script(test_seed(), rank, 60, 1 << 19));
  });
}

}  // namespace
}  // namespace tutti::test
