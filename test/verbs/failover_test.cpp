// Paths that die and come back while calls run.

#include <sys/socket.h>

#include <cmath>
#include <filesystem>
#include <optional>

#include "lib/base/ranks.hpp"
#include "support/variables.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using softnic::Cut;
using softnic::spark_ring;

/// Cuts `devices` in the middle of a run of calls, goes on without them, mends them in the middle of another run, and
/// sees them used again. Returns rank 0's last counts.
std::vector<PathStats> survive(
    const Hardware& hardware, int size, const Strings& devices, Cut how, const Adjust& adjust = [](Options&) {}) {
  std::vector<PathStats> last;
  run_on(hardware, size, [&](Rank& rank) {
    adjust(rank.options);
    Communicator comm{rank.options};
    const auto play_while = [&](std::uint64_t seed, const std::function<void()>& meddle) {
      const auto sent = [&] { return comm.stats()[0].writes + comm.stats()[1].writes; };
      const std::jthread meddler{[&, before = sent()](const std::stop_token& stop) {
        while (sent() < before + 10 && !stop.stop_requested()) std::this_thread::yield();
        if (rank.index() == 0) meddle();
      }};
      Script script = random_script(seed, rank, 40, 1 << 18);
      script.insert(script.begin() + 3, 3, {allreduce(DType::bf16, Op::sum, 1 << 19)});
      play(rank, script, comm);
    };
    play_while(test_seed(), [&] {
      for (const std::string& device : devices) softnic::cut_cable(device, how);
    });
    if (rank.index() == 0) await("a path is down", [&] { return !std::ranges::all_of(comm.stats(), &PathStats::up); });
    play_while(test_seed() + 1, [] {});
    play_while(test_seed() + 2, [&] {
      for (const std::string& device : devices) softnic::set_cable(device, true);
    });
    // Calls go on meanwhile, so that contexts move home between two of them.
    for (bool all_up = false; !all_up;) {
      const bool up = std::ranges::all_of(comm.stats(), &PathStats::up);
      const std::span flag = rank.engine.allocate(1);
      rank.engine.copy(flag.data(), detail::bytes_of(up));
      rank.meet();
      comm.allreduce(flag.data(), flag.data(), 1, DType::u8, Op::min, rank.engine.stream());
      rank.engine.copy(detail::writable_bytes_of(all_up).data(), flag);
      comm.check();
      rank.meet();
    }
    play(rank, {{allgather(DType::u8, 1, 1 << 20)}}, comm);
    const std::vector before = comm.stats();
    play(rank, {{allgather(DType::u8, 1, 1 << 20)}}, comm);
    for (std::size_t i = 0; i < before.size(); ++i)
      await("every path is in use again", [&] { return comm.stats()[i].bytes >= before[i].bytes + (128 << 10); });
    if (rank.index() == 0) last = comm.stats();
    rank.meet();
  });
  return last;
}

TEST_CASE("a pair survives a pulled rail, and takes it back", "[failover]") {
  const Cut how = GENERATE(Cut::clean, Cut::acks_lost, Cut::writes_linger);
  CAPTURE(how);
  const CapturedLog log;
  const auto stats = survive(softnic::roce_rails(2, 2), 2, {"node1_hca1"}, how);
  REQUIRE(stats.size() == 2);
  CHECK((stats[0].errors == 0 && stats[1].errors >= 1));
  CHECK_THAT(log.text(), says("tutti[0]: warning: a path to rank 1 is down: writes get no answer"));
  CHECK_THAT(log.text(), says("tutti[0]: warning: rank 1 is now reached over 1 of its 2 paths"));
  CHECK_THAT(log.text(), says("tutti[0]: warning: a path to rank 1 is up again (verbs from node0_hca1"));
}

TEST_CASE("a ring survives a pulled cable the other way round", "[failover]") {
  const auto [size, how, algorithm] = GENERATE(table<int, Cut, Algorithm>({{3, Cut::clean, Algorithm::automatic},
                                                                           {4, Cut::acks_lost, Algorithm::two_shot},
                                                                           {4, Cut::writes_linger, Algorithm::one_shot},
                                                                           {6, Cut::writes_linger, Algorithm::ring}}));
  CAPTURE(size, how);
  const CapturedLog log;
  survive(spark_ring(size), size, {"node0_rocep1s0f0", "node0_roceP2p1s0f0"}, how, [algorithm = algorithm](Options& o) {
    o.algorithm = algorithm, o.order = algorithm == Algorithm::ring ? Order::any : Order::fixed;
  });
  CHECK_THAT(log.text(), says("tutti[0]: warning: rank 1 is now reached through other ranks' proxies"));
}

/// Gathers until every rank puts so many times its input on the wires to the next rank up.
void await_loads(Rank& rank, Communicator& comm, const std::vector<double>& loads) {
  constexpr std::size_t kBytes = 1 << 18;
  const auto sent = [&] {
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; const PathStats& stats : comm.stats())
      bytes += comm.describe()[i++].peer == (rank.index() + 1) % comm.size() ? stats.bytes : 0;
    return static_cast<double>(bytes) / kBytes * 31 / 32;
  };
  const std::vector<std::byte> input(kBytes);
  std::vector<std::byte> output(kBytes * loads.size());
  std::vector<double> seen(loads.size());
  const auto is_near = [](double one, double other) { return std::abs(one - other) < 0.1; };
  for (int calls = 0; !std::ranges::equal(seen, loads, is_near); ++calls) {
    expect(calls < 300, fmt::format("the loads are {}, not {}", fmt::join(loads, " "), fmt::join(seen, " ")));
    const double before = sent();
    comm.allgather(input.data(), output.data(), kBytes, DType::u8);
    rank.meet();
    std::this_thread::sleep_for(20ms);  // a put is counted just after it is posted
    const double load = sent() - before;
    comm.allgather(&load, seen.data(), 1, DType::f64);
  }
}

TEST_CASE("multicasts are planned again when a cable is pulled, and when it is back", "[failover]") {
  const Hardware hardware = spark_ring(4);
  run_on(hardware, 4, [&](Rank& rank) {
    rank.options.log = LogLevel::error, rank.options.device = Device::host();
    Communicator comm{rank.options};
    const auto set_cable = [&](bool is_plugged) {
      if (rank.index() == 0) set_cables(hardware, "node0_", "f0", is_plugged);
    };
    await_loads(rank, comm, {1.5, 1.5, 1.5, 1.5});
    set_cable(false);
    // The chain 1, 2, 3, 0. Rank 0's data for rank 1 counts as that of the dead path.
    await_loads(rank, comm, {1, 1, 2, 3});
    Communicator later{rank.options};
    await_loads(rank, later, {1, 1, 2, 3});
    set_cable(true);
    await_loads(rank, comm, {1.5, 1.5, 1.5, 1.5});
  });
}

TEST_CASE("routes change while a slow relay is still behind", "[failover]") {
  Hardware hardware = spark_ring(5);
  for (auto& device : hardware) device.slowdown = device.name.starts_with("node3_") ? 30 : device.slowdown;
  survive(hardware, 5, {"node0_rocep1s0f0", "node0_roceP2p1s0f0"}, Cut::acks_lost,
          [](Options& o) { o.packing = Packing::on, o.log = LogLevel::error; });
}

TEST_CASE("forwarded paths die with their cable, in the middle of their waves", "[failover]") {
  survive(spark_ring(4, Forwarding::nic), 4, {"node1_rocep1s0f0", "node1_roceP2p1s0f0"}, Cut::clean,
          [](Options& o) { o.peer_hca_maps = kUsualMaps, o.wave_mode = WaveMode::strict3, o.log = LogLevel::error; });
}

TEST_CASE("a rank that has finished stays for the tunnel of one that has not", "[failover]") {
  // Rank 2 gets all that it needs at once, while ranks 0 and 1 have yet to find out that their cable is dead.
  run_on(spark_ring(3), 3, [](Rank& rank) {
    rank.options.log = LogLevel::error, rank.options.device = Device::host();
    std::optional<Communicator> comm{rank.options};
    rank.meet();
    if (rank.index() == 0)
      softnic::set_cable("node0_rocep1s0f0", false), softnic::set_cable("node0_roceP2p1s0f0", false);
    rank.meet();
    int value = 1;
    comm->allreduce(&value, &value, 1);
    expect(value == 3, "the sum arrived");
  });
}

TEST_CASE("a clean close is not taken for a dead path", "[failover]") {
  const CapturedLog log;
  for (int round = 0; round < 20; ++round) {
    run_on(spark_ring(4), 4, [](Rank& rank) {
      rank.options.device = Device::host();
      int value = 1;
      Communicator{rank.options}.allreduce(&value, &value, 1);
    });
  }
  CHECK(log.text() == "");
}

TEST_CASE("the loss of the network that ranks met over harms nothing", "[failover]") {
  const CapturedLog log;
  run_on(spark_ring(4), 4, [](Rank& rank) {
    Communicator comm{rank.options};
    rank.meet();
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"})
      if (const int fd = std::stoi(entry.path().filename()); fd > STDERR_FILENO && rank.index() == 0)
        shutdown(fd, SHUT_RDWR);
    rank.meet();
    std::this_thread::sleep_for(600ms);  // long enough for every proxy to have seen it
    play(rank, random_script(1, rank, 5, 1 << 16), comm);
    rank.meet();
  });
  CHECK(log.text() == "");
}

TEST_CASE("a rank that is cut off on all paths is named by all the others", "[failover]") {
  const Strings errors = try_on(spark_ring(6), 6, [](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    play(rank, random_script(1, rank, 3, 1 << 12), comm);
    for (const char* device : {"rocep1s0f0", "rocep1s0f1", "roceP2p1s0f0", "roceP2p1s0f1"})
      softnic::set_cable(fmt::format("node3_{}", device), false);
    await("it fails", [&] { return !error_of([&] { comm.check(); }).empty(); });
    rank.meet();
    comm.check();
  });
  CHECK_THAT(common_error({errors[0], errors[1], errors[2], errors[4], errors[5]}),
             says(" lost rank 3: writes get no answer"));
  CHECK_THAT(errors[3], says("rank 3 lost rank "));
}

TEST_CASE("a rank that closes with data on a dead path still delivers it, or fails its peer", "[failover]") {
  const auto [hardware, size, devices, delivered] = GENERATE(
      table<Hardware, int, Strings, bool>({{softnic::roce_rails(2, 2), 2, {"node0_hca0"}, true},
                                           {spark_ring(3), 3, {"node0_rocep1s0f0", "node0_roceP2p1s0f0"}, true},
                                           {softnic::roce_rails(2, 2), 2, {"node0_hca0", "node0_hca1"}, false}}));
  CAPTURE(devices);
  const Strings errors = try_on(hardware, size, [&devices = devices, size = size](Rank& rank) {
    rank.options.log = LogLevel::off, rank.options.device = Device::host(), rank.options.blocks = 2;
    Communicator comm{rank.options};
    rank.meet();
    if (rank.index() == 0) {
      // By then it has the others' data, so its call ends at once.
      std::this_thread::sleep_for(500ms);
      for (const std::string& device : devices) softnic::set_cable(device, false);
    }
    std::vector<int> values(64, 1);
    comm.allreduce(values.data(), values.data(), values.size());
    expect(values == std::vector(64, size), "the sum arrived");
  });
  if (delivered) CHECK(errors == Strings(errors.size()));
  if (!delivered) CHECK_THAT(errors[1], says("rank 1 lost rank 0: writes get no answer"));
}

TEST_CASE("a rank that is frozen while a rail or a cable dies is only late", "[failover]") {
  const auto [hardware, size, port] =
      GENERATE(table<Hardware, int, std::string>({{softnic::roce_rails(2, 2), 2, "hca0"}, {spark_ring(4), 4, "f1"}}));
  const detail::Ranks others{detail::peers_of(1, size)};
  const CapturedLog log;
  run_on(hardware, size, [&, &hardware = hardware, &port = port](Rank& rank) {
    rank.options.blocks = 4;  // so that the opposite rank's data takes both ways round the ring
    Communicator comm{rank.options};
    rank.meet();
    std::jthread warmer;
    if (rank.index() == 1) {
      warmer = std::jthread{[&, frozen = std::make_unique<FrozenProxy>(1)] {
        for (const int other : others) log.await(fmt::format("tutti[{}]: warning: still waiting for", other));
      }};
      set_cables(hardware, "node1_", port, false);
    }
    rank.meet();
    play(rank, {{allreduce(DType::bf16, Op::sum, 1 << 18)}}, comm);
  });
  for (const int other : others)
    CHECK_THAT(log.text(), says(fmt::format("tutti[{}]: warning: still waiting for rank 1 after", other)));
}

}  // namespace
}  // namespace tutti::test
