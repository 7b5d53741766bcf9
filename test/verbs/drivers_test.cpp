// RDMA devices and drivers unlike mlx5.

#include "support/variables.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using softnic::roce_rails;

Hardware each_of(Hardware hardware, const std::function<void(softnic::Device&)>& change) {
  std::ranges::for_each(hardware, change);
  return hardware;
}

void drop_v2(softnic::Device& device) {
  std::erase_if(device.gids, [](const softnic::Gid& gid) { return gid.type == GidType::roce_v2; });
}

/// Those of two ranks' communicator, with the environment that `variables` give.
std::vector<softnic::QueuePairInfo> queue_pairs_on(const Hardware& hardware, const Variables& variables = {}) {
  const auto environment = options_from(variables).environment;
  std::vector<softnic::QueuePairInfo> pairs;
  run_on(hardware, 2, [&](Rank& rank) {
    rank.options.environment = environment;
    const Communicator comm{rank.options};
    rank.meet();
    if (rank.index() == 0) pairs = softnic::queue_pairs();
    rank.meet();
  });
  REQUIRE(pairs.size() == hardware.size());
  return pairs;
}

TEST_CASE("a ring works on devices that have less than mlx5", "[ring]") {
  const auto [lack, change] = GENERATE(table<std::string, void (*)(softnic::Device&)>({
      {"grants no inline data", [](softnic::Device& device) { device.inlines = false; }},
      {"refuses inline data", [](softnic::Device& device) { device.inlines = false, device.refuses_inline = true; }},
      {"short queues", [](softnic::Device& device) { device.queue_depth = 3; }},
      {"one queue pair", [](softnic::Device& device) { device.most_pairs = 1; }},
      {"slow address resolution", [](softnic::Device& device) { device.slow_resolutions = 3; }},
      {"RoCE v1 alone", drop_v2},
  }));
  CAPTURE(lack);
  CHECK(kinds_of(described_on(each_of(softnic::spark_ring(4), change), 4)[0]) ==
        "1:direct 1:direct 2:relayed 3:direct 3:direct");
}

TEST_CASE("a device that cannot serve is skipped with its reason") {
  Hardware hardware = roce_rails(2, 2);
  const auto [limit, value, reason] = GENERATE(table<int softnic::Device::*, int, std::string>(
      {{&softnic::Device::queue_depth, 1, "the queues of node0_hca0 hold 1 requests; expected at least 2"},
       {&softnic::Device::most_pairs, 0, "ibv_create_qp failed on node0_hca0"}}));
  hardware[0].*limit = value;
  const CapturedLog log;
  const auto all_but_the_peers = [](Options& options) {
    options.hca = fmt::format("^node{}_", 1 - options.rank), options.log = LogLevel::info;
  };
  CHECK(kinds_of(described_on(hardware, 2, all_but_the_peers)[0]) == "1:direct");
  CHECK_THAT(log.text(), says(reason));
  CHECK_THAT(setup_error(hardware, 2), says(reason));
}

TEST_CASE("a device that ignores the timeout gets all retries") {
  const auto intel = [](softnic::Device& device) { device.ignores_timeout = true; };
  CHECK(queue_pairs_on(roce_rails(2, 1))[0].retries == 5);
  CHECK(queue_pairs_on(each_of(roce_rails(2, 1), intel))[0].retries == 7);
}

TEST_CASE("a path whose retries never run out fails over", "[failover]") {
  const auto intel = [](softnic::Device& device) { device.ignores_timeout = true; };
  run_on(each_of(roce_rails(2, 2), intel), 2, [](Rank& rank) {
    rank.options.log = LogLevel::error;
    Communicator comm{rank.options};
    rank.meet();
    if (rank.index() == 0) softnic::set_cable("node0_hca0", false);
    play(rank, {{allreduce(DType::bf16, Op::sum, 300'001)}}, comm);
  });
}

void set_on_bus(Rank& rank, const Hardware& hardware, std::string_view node, bool present) {
  rank.meet();
  for (const softnic::Device& device : hardware)
    if (rank.index() == 0 && device.name.starts_with(node)) softnic::set_on_bus(device.name, present);
  rank.meet();
}

/// It also requires that no put went out with a stale key, which would have broken the path again.
void use_every_path(Rank& rank, Communicator& comm) {
  const auto are_up = [&] { return std::ranges::all_of(comm.stats(), &PathStats::up); };
  await("all paths are up", are_up, 30s);
  rank.meet();
  const std::vector before = comm.stats();
  for (int calls = 0; calls < 8; ++calls) play(rank, {{allgather(DType::u8, 1, 1 << 18)}}, comm);
  const std::vector after = comm.stats();
  for (std::size_t i = 0; i < before.size(); ++i)
    expect(after[i].bytes >= before[i].bytes + (128 << 10) && after[i].errors == before[i].errors, "every path works");
  rank.meet();
}

TEST_CASE("a NIC that leaves the bus is used again when it is back", "[failover]") {
  const bool inlines = GENERATE(true, false);
  const Hardware hardware = each_of(roce_rails(2, 2), [&](softnic::Device& device) { device.inlines = inlines; });
  run_on(hardware, 2, [&](Rank& rank) {
    rank.options.log = LogLevel::error;
    Communicator first{rank.options};
    for (const char* device : {"node0_hca0", "node1_hca0", "node0_hca0"}) {
      set_on_bus(rank, hardware, device, false);
      play(rank, {{allreduce(DType::bf16, Op::sum, 300'001)}}, first);
      std::optional made_meanwhile = first.split(0, rank.index());
      set_on_bus(rank, hardware, device, true);
      use_every_path(rank, first), use_every_path(rank, *made_meanwhile);
    }
  });
}

TEST_CASE("two Sparks outlive their one cable, with which both NICs leave the bus", "[failover]") {
  const Hardware hardware = softnic::spark_ring(2);
  run_on(hardware, 2, [&](Rank& rank) {
    rank.options.log = LogLevel::error, rank.options.reconnect_timeout = 30s;
    Communicator comm{rank.options};
    set_on_bus(rank, hardware, "node", false);
    const std::jthread plugs{[&] {
      std::this_thread::sleep_for(3s);
      for (const softnic::Device& device : hardware)
        if (rank.index() == 0) softnic::set_on_bus(device.name, true);
    }};
    play(rank, {{allreduce(DType::bf16, Op::sum, 300'001)}}, comm);
    use_every_path(rank, comm);
  });
}

TEST_CASE("NCCL's service level and RoCE version reach the queue pairs") {
  for (const auto& pair : queue_pairs_on(roce_rails(2, 1))) CHECK((pair.service_level == 0 && pair.gid_index == 3));
  for (const auto& pair : queue_pairs_on(roce_rails(2, 1), {{"NCCL_IB_SL", "3"}, {"NCCL_IB_ROCE_VERSION_NUM", "1"}}))
    CHECK((pair.service_level == 3 && pair.gid_index == 2));
}

TEST_CASE("an old NIC and a new one meet on RoCE v1 when told to") {
  Hardware hardware = roce_rails(2, 1);
  drop_v2(hardware[1]);
  CHECK_THAT(setup_error(hardware, 2), says("RoCE version. NCCL_IB_ROCE_VERSION_NUM sets the last"));
  CHECK(queue_pairs_on(hardware, {{"NCCL_IB_ROCE_VERSION_NUM", "1"}})[0].gid_index == 2);
}

TEST_CASE("other containers' addresses do not crowd out this one's") {
  Hardware hardware = roce_rails(2, 1);
  hardware[0].gids.clear();
  for (int index = 0; index < 6; ++index)
    hardware[0].gids.push_back({index, GidType::roce_v2, fmt::format("172.30.{}.9", index)});
  hardware[0].gids.push_back({6, GidType::roce_v2, "127.0.0.1"});
  hardware[1].gids = {{3, GidType::roce_v2, "127.0.0.2"}};
  CHECK(described_on(hardware, 2)[0].at(0).local.gid_index == 6);
}

TEST_CASE("a driver setting that reorders writes is refused") {
  const auto environment = options_from({{"MLX5_RELAXED_PACKET_ORDERING_ON", "all"}}).environment;
  CHECK_THAT(setup_error(roce_rails(2, 1), 2, [&](Options& options) { options.environment = environment; }),
             says("MLX5_RELAXED_PACKET_ORDERING_ON") && says("a signal could then land before its data"));
}

}  // namespace
}  // namespace tutti::test
