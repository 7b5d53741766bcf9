// Peers that share no cable, reached through their neighbours' proxies.

#include <optional>

#include "tutti/detail/protocol/layout.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using softnic::spark_chain;
using softnic::spark_ring;

/// A piece on each route.
constexpr std::size_t kTurnBytes = std::size_t{detail::kRoutes} * detail::kPieceTiles * detail::kTileDataBytes;

/// What each rank puts on its wires for one call, in units of the input's size in tiles. Its paths must carry alike.
std::vector<double> sent_for(int size, const Signature& call, const Adjust& adjust) {
  std::vector<double> sent(static_cast<std::size_t>(size));
  const double input = static_cast<double>(call.width * detail::size_of(call.dtype)) * (on_gpu() ? 4 : 1) * 32 / 31;
  run_on(spark_ring(size), size, [&](Rank& rank) {
    adjust(rank.options);
    Communicator comm{rank.options};
    play(rank, {{call}}, comm);
    std::this_thread::sleep_for(20ms);  // a put is counted just after it is posted
    std::vector<double> loads;
    for (std::size_t i = 0; const PathStats& stats : comm.stats())
      if (comm.describe()[i++].kind == PathKind::direct) loads.push_back(static_cast<double>(stats.bytes) / input);
    expect(loads.size() == 4 && std::ranges::max(loads) < 1.02 * std::ranges::min(loads),
           fmt::format("paths carry alike: {}", fmt::join(loads, " ")));
    sent[rank.index()] = std::accumulate(loads.begin(), loads.end(), 0.0);
    rank.meet();
  });
  return sent;
}

TEST_CASE("a relay passes a broadcast on once, and both ways and both PCIe links carry alike", "[ring]") {
  const auto check = [](int size, const Signature& call, Algorithm algorithm, double expected) {
    CAPTURE(size, detail::describe(call), detail::name_of(algorithm));
    const auto adjust = [=](Options& options) {
      options.algorithm = algorithm, options.order = algorithm == Algorithm::ring ? Order::any : Order::fixed;
      options.packing = Packing::off;
    };
    for (const double sent : sent_for(size, call, adjust)) CHECK((sent >= expected && sent < 1.02 * expected));
  };
  check(4, allgather(DType::u8, 1, kTurnBytes), Algorithm::automatic, 3);
  check(8, allgather(DType::u8, 1, kTurnBytes), Algorithm::automatic, 7);
  check(4, allreduce(DType::u8, Op::sum, 4 * kTurnBytes), Algorithm::two_shot, 7.0 / 4);
  check(8, allreduce(DType::f32, Op::sum, 8 * kTurnBytes / 4), Algorithm::two_shot, 23.0 / 8);
  check(8, allreduce(DType::f32, Op::sum, 8 * kTurnBytes / 4), Algorithm::ring, 15.0 / 8);
  check(8, allreduce(DType::bf16, Op::sum, 8 * kTurnBytes / 2), Algorithm::ring, 21.0 / 8);
  // A long call joins pieces in pairs, which may leave a path a few ahead.
  check(4, allgather(DType::u8, 1, 32 * kTurnBytes), Algorithm::automatic, 3);
}

TEST_CASE("results are exact while one way round is far slower than the other", "[ring]") {
  const int size = GENERATE(4, 6);
  Hardware hardware = spark_ring(size);
  hardware[4].slowdown = 200;
  run_on(hardware, size, [](Rank& rank) { play(rank, random_script(test_seed(), rank, 60, 1 << 18)); });
}

TEST_CASE("a broadcast of several laps waits for the slow way round", "[ring]") {
  const Algorithm algorithm = GENERATE(Algorithm::one_shot, Algorithm::two_shot);
  Hardware hardware = spark_ring(4);
  hardware[4].slowdown = 200;
  run_on(hardware, 4, [&](Rank& rank) {
    rank.options.algorithm = algorithm;
    const std::size_t bytes = (algorithm == Algorithm::one_shot ? 3 : 9) << 20;
    const auto from = [&](int root) { return Step{{Collective::broadcast, DType::u8, Op::sum, 1, bytes, root}}; };
    play(rank, {from(0), from(3), {allreduce(DType::f32, Op::sum, 1000)}, from(2)});
  });
}

TEST_CASE("a relay that closes at once still passes on what others wait for", "[ring]") {
  Hardware hardware = spark_chain(5);
  // Each relay has all that it needs itself long before the rank behind it does.
  for (const int device : {4, 6, 8, 10, 12, 14}) hardware[device].slowdown = 300;
  const Algorithm algorithm = GENERATE(Algorithm::one_shot, Algorithm::two_shot);
  run_on(hardware, 5, [&](Rank& rank) {
    constexpr std::size_t kCount = 1 << 19;
    rank.options.algorithm = algorithm, rank.options.log = LogLevel::error;
    const std::span memory = rank.engine.allocate(kCount);
    std::vector<std::byte> bytes(kCount, std::byte{1});
    rank.engine.copy(memory.data(), bytes);
    Communicator{rank.options}.allreduce(memory.data(), memory.data(), kCount, DType::u8, rank.engine.stream());
    rank.engine.copy(bytes.data(), memory);
    expect(bytes == std::vector(kCount, std::byte{5}), "the sum arrived");
  });
}

/// Runs `body` on a chain of four. No communicator that it leaves open closes before all ranks have come back.
Strings errors_on_chain(const std::function<void(Rank&, std::optional<Communicator>&)>& body) {
  return try_on(spark_chain(4), 4, [&](Rank& rank) {
    rank.options.log = LogLevel::off, rank.options.device = Device::host(), rank.options.reconnect_timeout = 1s;
    std::optional<Communicator> comm{rank.options};
    comm->set_timeout(3s);
    rank.meet();
    const std::string error = error_of([&] { body(rank, comm); });
    rank.meet();
    if (!error.empty()) throw Error(error);
  });
}

void reduce(Communicator& comm, std::size_t count = 1) {
  std::array<float, 2> values{};
  comm.allreduce(values.data(), values.data(), count);
}

TEST_CASE("news of a far rank crosses the relays") {
  SECTION("it has closed, and its neighbours are idle") {
    const Strings errors = errors_on_chain([](Rank& rank, auto& comm) {
      reduce(*comm);
      if (rank.index() == 3) comm.reset();
      if (rank.index() == 0) reduce(*comm);
    });
    CHECK(errors[0] == "rank 3 closed the communicator, but rank 0 went on to call 2, allreduce of 1 f32");
  }
  SECTION("it disagrees") {
    const Strings errors = errors_on_chain([](Rank& rank, auto& comm) { reduce(*comm, rank.index() == 3 ? 2 : 1); });
    CHECK_THAT(common_error(errors), says("rank 3 called allreduce of 2 f32, rank 0 allreduce of 1 f32"));
  }
  SECTION("it is late") {
    const Strings errors = errors_on_chain([](Rank& rank, auto& comm) {
      if (rank.index() != 0) std::this_thread::sleep_for(1s);
      if (rank.index() != 3) reduce(*comm);
    });
    CHECK_THAT(errors[0], says("waiting for rank 3 in call 1, allreduce of 1 f32"));
  }
  SECTION("its cable is pulled") {
    const Strings errors = errors_on_chain([](Rank& rank, auto& comm) {
      if (rank.index() == 3)
        softnic::set_cable("node3_rocep1s0f1", false), softnic::set_cable("node3_roceP2p1s0f1", false);
      rank.meet();
      const std::string error = error_of([&] { reduce(*comm); });
      expect(std::ranges::count_if(comm->stats(), &PathStats::errors) >= (rank.index() >= 2), "the error is counted");
      throw Error(error);
    });
    for (const int rank : {0, 1, 2}) CHECK_THAT(errors[rank], says("rank 2 lost rank 3: writes get no answer"));
  }
}

TEST_CASE("paths and their counts can be read from another thread while calls run") {
  run_on(spark_ring(4), 4, [](Rank& rank) {
    constexpr std::size_t kTiles = 2048;  // with the header
    Communicator comm{rank.options};
    for (const PathStats& stats : comm.stats()) expect(stats.bytes == 0 && stats.writes == 0, "set-up is not counted");
    std::atomic<bool> went_back = false;
    {
      const std::jthread reader{[&](const std::stop_token& stop) {
        for (std::uint64_t before = 0; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
          const std::uint64_t now = comm.stats().at(comm.describe().size() - 1).bytes;
          if (std::exchange(before, now) > now) went_back = true;
        }
      }};
      play(rank, Script(10, {allgather(DType::u8, 1, (kTiles - 1) * detail::kTileDataBytes)}), comm);
    }
    expect(!went_back, "counts only grow");
    PathStats relayed;
    for (std::size_t i = 0; const PathStats& stats : comm.stats())
      if (comm.describe()[i++].kind == PathKind::relayed) relayed.bytes += stats.bytes, relayed.writes += stats.writes;
    expect(relayed.writes >= 10 && relayed.bytes == 10 * kTiles * detail::kTileBytes,
           "the far peer's share is counted");
  });
}

}  // namespace
}  // namespace tutti::test
