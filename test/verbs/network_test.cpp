// One network under all of a rank's communicators.

#include <filesystem>
#include <fstream>

#include "lib/communicator/group.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using softnic::spark_ring;

std::ptrdiff_t count_proxies() {
  return std::ranges::count_if(std::filesystem::directory_iterator{"/proc/self/task"}, [](const auto& task) {
    std::string name;
    return std::ifstream{task.path() / "comm"} >> name, name == "tutti-proxy";
  });
}

std::size_t registered_bytes() {
  const std::vector regions = softnic::regions();
  return std::transform_reduce(regions.begin(), regions.end(), std::size_t{0}, std::plus{},
                               [](const auto& each) { return each.bytes; });
}

/// For a communicator of some of the ranks that is made by itself, as from a NCCL id.
Options among(const Rank& rank, const std::vector<int>& members, const harness::ReservedPort& port) {
  Options options = rank.options;
  options.rank = static_cast<int>(std::ranges::find(members, rank.index()) - members.begin());
  options.size = static_cast<int>(members.size()), options.address = port.address();
  return options;
}

void require_sum(Communicator& comm, std::size_t count = 100'000) {
  std::vector<int> values(count, 1);
  comm.allreduce(values.data(), values.data(), count);
  expect(values == std::vector(count, comm.size()), "the sum is right");
}

TEST_CASE("thirty splits add no thread and no queue pair", "[ring][host]") {
  run_on(spark_ring(4), 4, [](Rank& rank) {
    rank.options.algorithm = Algorithm::one_shot, rank.options.blocks = 2;
    Communicator comm{rank.options};
    await("each rank has one proxy", [] { return count_proxies() == 4; });
    const std::size_t queue_pairs = softnic::queue_pairs().size();
    std::vector<Communicator> splits;
    splits.reserve(30);
    for (int index = 0; index < 30; ++index) splits.push_back(*comm.split(rank.index() >> index % 3 & 1));
    for (Communicator& split : splits) require_sum(split, 1000);
    expect(count_proxies() == 4 && softnic::queue_pairs().size() == queue_pairs, "they share all");
    rank.meet();
  });
}

TEST_CASE("a communicator that is made by itself joins the network that its ranks share", "[ring][host]") {
  const CapturedLog log;
  const harness::ReservedPort port;
  run_on(spark_ring(4), 4, [&](Rank& rank) {
    std::optional<Communicator> world{rank.options};
    std::optional<Communicator> opposite;
    if (rank.index() % 2 == 0) opposite.emplace(among(rank, {2, 0}, port));
    rank.meet(), world.reset(), rank.meet();
    if (!opposite) return;
    expect(kinds_of(opposite->describe()).ends_with(":relayed"), "ranks that have closed all theirs relay for it");
    require_sum(*opposite);
  });
  CHECK(log.text() == "");
}

TEST_CASE("a communicator with other settings of the network builds its own", "[ring][host]") {
  const harness::ReservedPort port;
  run_on(spark_ring(2), 2, [&](Rank& rank) {
    const Communicator world{rank.options};
    Options options = among(rank, {0, 1}, port);
    options.traffic_class = rank.index() == 1 ? 106 : 0;
    Communicator other{options};
    require_sum(other);
    const auto is_marked = [](const softnic::QueuePairInfo& each) { return each.traffic_class == 106; };
    expect(std::ranges::any_of(softnic::queue_pairs(), is_marked), "its setting is used");
  });
}

TEST_CASE("aborting a split under load spares the rest", "[ring][host]") {
  run_on(spark_ring(4), 4, [](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator world{rank.options};
    for (int round = 0; round < 4; ++round) {
      Communicator doomed = *world.split(round % 2 == 0 ? 0 : rank.index() % 2);
      const std::jthread load{[&] {
        error_of([&] {
          for (std::vector<int> values(1 << 18);;) doomed.allreduce(values.data(), values.data(), values.size());
        });
      }};
      require_sum(world);
      if (rank.index() < 2) doomed.abort();
      require_sum(world);
    }
    for (const PathStats& path : world.stats()) expect(path.up && path.errors == 0, "no connection has suffered");
  });
}

TEST_CASE("the device API's memory is taken at its first use", "[ring][host]") {
  run_on(softnic::roce_rails(2, 1), 2, [](Rank& rank) {
    rank.options.window_bytes = 64 << 20;
    Communicator comm{rank.options};
    expect(registered_bytes() < 64 << 20, "no window is pinned yet");
    rank.meet();
    const Window window = comm.make_window(8);
    expect(registered_bytes() > 128 << 20, "now both ranks' are");
    rank.meet();
  });
}

TEST_CASE("a pair of neighbours fails over through ranks outside it", "[failover][host]") {
  const Hardware hardware = spark_ring(4);
  run_on(hardware, 4, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator world{rank.options};
    Communicator pair = *world.split(rank.index() / 2);
    rank.meet();
    if (rank.index() == 0) set_cables(hardware, "node0_", "f0", false);
    rank.meet();
    require_sum(pair);
    rank.meet();
  });
}

TEST_CASE("two ranks on one cable outlive its outage, and name each other meanwhile", "[failover][host]") {
  const CapturedLog log;
  const Hardware hardware = softnic::roce_rails(2, 1);
  run_on(hardware, 2, [&](Rank& rank) {
    rank.options.reconnect_timeout = Options{}.reconnect_timeout;
    Communicator comm{rank.options};
    rank.meet();
    std::jthread mender;
    if (rank.index() == 0) {
      set_cables(hardware, "node0_", "", false);
      mender = std::jthread{[&] { std::this_thread::sleep_for(8s), set_cables(hardware, "node0_", "", true); }};
    }
    rank.meet();
    require_sum(comm);
  });
  CHECK_THAT(log.text(), says("tutti[0]: warning: no path has led to rank 1 for 5 s. Still trying, for up to 30 s"));
}

TEST_CASE("on a ring, a subgroup is made and works round a frozen rank", "[failover][host]") {
  run_on(spark_ring(4), 4, [&](Rank& rank) {
    Communicator world{rank.options};
    std::optional<FrozenProxy> frozen;
    if (rank.meet(); rank.index() == 1) frozen.emplace(1);
    if (rank.meet(); rank.index() % 2 == 0) {
      Communicator across = detail::Access::wrap(detail::Access::group_of(world).make_subgroup(std::array{0, 2}));
      require_sum(across);
    }
    rank.meet();
  });
}

TEST_CASE("a rank that leaves in good order while its cable is out fails nobody", "[failover][host]") {
  const Hardware hardware = softnic::roce_rails(2, 1);
  run_on(hardware, 2, [&](Rank& rank) {
    rank.options.reconnect_timeout = 0s, rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    int word = rank.index();
    if (rank.index() == 1) comm.send(&word, 1, 0);
    if (rank.meet(); rank.index() == 1) {
      std::this_thread::sleep_for(200ms);  // for the message to land
      set_cables(hardware, "node0_", "", false);
      // As its exit would.
      const detail::Network::Use network = network_of(1);
      return comm.close(), network->locked([](detail::Proxy& proxy) { proxy.leave(100ms); });
    }
    await("the peer has gone", [&] { return detail::Access::group_of(comm).health().gone_peers != 0; });
    comm.recv(&word, 1, 1);
    expect(word == 1, "its message is there");
    expect(error_of([&] { comm.barrier(); }).starts_with("rank 0 lost rank 1"), "a call that needs it fails");
  });
}

TEST_CASE("ranks of a ring that have closed all their communicators remain a way round", "[failover][host]") {
  const int size = GENERATE(3, 4);
  const Hardware hardware = spark_ring(size);
  run_on(hardware, size, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    std::optional pair = Communicator{rank.options}.split(rank.index() < 2 ? 0 : -1);
    if (rank.meet(); !pair) return;
    std::this_thread::sleep_for(100ms);  // for them to leave, if they would
    if (rank.meet(); rank.index() == 0) set_cables(hardware, "node0_", "f0", false);
    rank.meet();
    require_sum(*pair);
    expect(std::ranges::none_of(pair->stats(), &PathStats::up), "their own cable is out");
  });
}

TEST_CASE("so do ranks on switches, for two that have each lost another rail", "[failover][host]") {
  run_on(softnic::roce_rails(3, 2), 3, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    std::optional pair = Communicator{rank.options}.split(rank.index() < 2 ? 0 : -1);
    if (rank.meet(); !pair) return;
    std::this_thread::sleep_for(100ms);
    rank.meet(), softnic::set_cable(fmt::format("node{0}_hca{0}", rank.index()), false), rank.meet();
    require_sum(*pair);
  });
}

TEST_CASE("a frozen relay is named in the place of the rank behind it", "[failover][host]") {
  const bool is_member = GENERATE(false, true);
  const Strings errors = try_on(softnic::spark_chain(4), 4, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator world{rank.options};
    std::optional comm = world.split(rank.index() != 1 || is_member ? 0 : -1);
    std::optional<FrozenProxy> frozen;
    if (rank.meet(); rank.index() == 1) frozen.emplace(1);
    rank.meet();
    if (rank.index() == 0) comm->set_timeout(3s);
    const std::string error = rank.index() == 0 ? error_of([&] { require_sum(*comm, 1); }) : "";
    rank.meet();
    throw Error(error);
  });
  CHECK_THAT(errors[0],
             says(is_member ? "waiting for rank 1 in call 1"
                            : "waiting for a relay that does not answer (rank 1 of the first communicator) in"));
}

}  // namespace
}  // namespace tutti::test
