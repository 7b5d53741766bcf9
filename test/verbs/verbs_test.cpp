// The verbs transport over the stand-in NIC, with different hardware and faults.

#include <infiniband/verbs.h>

#include <map>
#include <set>

#include "lib/transport/control_region.hpp"
#include "tutti/detail/protocol/layout.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

/// Checks results on `hardware`, and returns its connected queue pairs as "device>device gid mtu".
std::set<std::string> paths_on(const Hardware& hardware, int size) {
  std::set<std::string> paths;
  const Strings errors = try_on(hardware, size, [&](Rank& rank) {
    Communicator comm{rank.options};
    if (rank.index() == 0)
      for (const auto& pair : softnic::queue_pairs())
        paths.insert(fmt::format("{}>{} {} {}", pair.device, pair.peer_device, pair.gid_index, pair.mtu));
    play(rank, random_script(5, rank, 10, 1 << 18), comm);
  });
  CHECK(errors == Strings(errors.size()));
  return paths;
}

TEST_CASE("a large message is striped evenly over all paths") {
  const int devices = GENERATE(1, 2, 4);
  const Hardware hardware = GENERATE_COPY(softnic::infiniband_switch(2, devices), softnic::roce_rails(2, devices));
  constexpr std::size_t kTiles = 16 << 10;
  constexpr std::size_t kBytes = kTiles * detail::kTileBytes;
  constexpr std::size_t kHeadersAndMail = 192 << 10;
  std::map<std::string, std::size_t> in_set_up;
  run_on(hardware, 2, [&](Rank& rank) {
    Communicator comm{rank.options};
    if (rank.index() == 0)
      for (const softnic::Device& device : hardware) in_set_up[device.name] = softnic::sent_by(device.name).bytes;
    play(rank, {{allreduce(DType::u8, Op::sum, kTiles * detail::kTileDataBytes)}}, comm);
  });
  for (const softnic::Device& device : hardware) {
    const std::size_t share = softnic::sent_by(device.name).bytes - in_set_up[device.name];
    CHECK((share > kBytes / devices - kHeadersAndMail && share < kBytes / devices + kHeadersAndMail));
  }
}

TEST_CASE("each device's GID is chosen by type and address, and the MTU is agreed") {
  Hardware hardware = softnic::roce_rails(2, 1);
  hardware[0].gids = {{0, GidType::roce_v1, "fe80::1"},     {1, GidType::roce_v2, "fe80::1"},
                      {2, GidType::roce_v2, "169.254.3.3"}, {3, GidType::roce_v2, "fd00::1"},
                      {5, GidType::roce_v1, "10.0.0.1"},    {6, GidType::roce_v2, "10.0.0.1"}};
  hardware[1].mtu = 1024;
  CHECK(paths_on(hardware, 2) == std::set<std::string>{"node0_hca0>node1_hca0 6 1024", "node1_hca0>node0_hca0 3 1024"});
}

TEST_CASE("ports are paired by what a probe finds, not by index or address") {
  Hardware hardware = softnic::roce_rails(2, 2);
  std::swap(hardware[2].segment, hardware[3].segment);
  CHECK(paths_on(hardware, 2) == std::set<std::string>{"node0_hca0>node1_hca1 3 4096", "node0_hca1>node1_hca0 3 4096",
                                                       "node1_hca0>node0_hca1 3 4096", "node1_hca1>node0_hca0 3 4096"});
}

TEST_CASE("a triangle with no switch connects") {
  Hardware hardware = softnic::infiniband_switch(3, 2);
  for (int node = 0; node < 3; ++node)
    hardware[2 * node].segment = node, hardware[2 * node + 1].segment = (node + 2) % 3;
  const auto paths = paths_on(hardware, 3);
  CHECK(paths.size() == 6);
  CHECK(paths.contains("node0_hca0>node1_hca1 0 4096"));
}

TEST_CASE("a device that takes no inline data carries collectives and messages") {
  Hardware hardware = with_slow_wires(softnic::roce_rails(2, 1), 20);
  hardware[0].inlines = false, hardware[1].inlines = GENERATE(false, true);
  run_on(hardware, 2, [](Rank& rank) {
    Communicator comm{rank.options};
    play(rank, random_script(5, rank, 10, 1 << 18), comm);
    // Its credits are signals.
    constexpr std::size_t kBytes = 4 << 20;
    const std::span memory = rank.engine.allocate(kBytes);
    std::vector bytes(kBytes, static_cast<std::byte>(rank.index()));
    rank.engine.copy(memory.data(), bytes);
    rank.index() == 1 ? comm.send(memory.data(), kBytes, DType::u8, 0, rank.engine.stream())
                      : comm.recv(memory.data(), kBytes, DType::u8, 1, rank.engine.stream());
    rank.engine.synchronize(), rank.engine.copy(bytes.data(), memory);
    expect(bytes == std::vector(kBytes, std::byte{1}), "the message arrived");
  });
}

TEST_CASE("a port that is down, or drops full-size packets, is left out") {
  Hardware hardware = softnic::roce_rails(2, 3);
  hardware[0].active = false;
  hardware[1].wire_mtu = 1024;
  const CapturedLog log;
  CHECK(paths_on(hardware, 2) == std::set<std::string>{"node0_hca2>node1_hca2 3 4096", "node1_hca2>node0_hca2 3 4096"});
  CHECK_THAT(log.text(), says("tutti[0]: warning: node0_hca0 is down"));
  CHECK_THAT(log.text(), says("tutti[0]: warning: node0_hca1 (10.1.0.1, GID 3) reaches no peer"));
}

TEST_CASE("with no path, every rank says why") {
  Hardware hardware = softnic::roce_rails(3, 1);
  SECTION("a cable to nowhere") {
    hardware[2].segment = 9;
    CHECK_THAT(setup_error(hardware, 3),
               says("rank 0: transport is verbs, but no path leads to rank 2: "
                    "node0_hca0 (10.0.0.1, GID 3) does not reach node2_hca0 (10.0.0.3, GID 3)"));
  }
  SECTION("a port that is down") {
    hardware[1].active = false;
    CHECK_THAT(setup_error(hardware, 3), says("rank 1 has no usable RDMA device: node1_hca0 is down"));
  }
  SECTION("no address") {
    hardware[1].gids.clear();
    CHECK_THAT(setup_error(hardware, 3), says("node1_hca0 has no RoCE address"));
  }
  SECTION("an unknown device") {
    CHECK(setup_error(hardware, 4) ==
          "rank 3: RDMA device \"node3_\" is unknown; this machine has node0_hca0, node1_hca0, node2_hca0");
  }
  SECTION("too many devices") {
    CHECK_THAT(setup_error(softnic::roce_rails(2, 5), 2), says("selects 5 active RDMA ports; expected at most 4"));
  }
}

TEST_CASE("a verbs call that fails on one rank is the same error on all, and leaks nothing") {
  const std::string call = GENERATE("ibv_open_device", "ibv_query_device", "ibv_query_port", "ibv_alloc_pd",
                                    "ibv_reg_mr", "ibv_create_cq", "ibv_create_qp", "ibv_modify_qp");
  const int nth = GENERATE(1, 4);
  const Strings errors = try_on(softnic::roce_rails(2, 2), 2, [&](Rank& rank) {
    if (rank.index() == 0) softnic::fail_call(call, nth, ENOMEM);
    rank.meet();
    const Communicator comm{rank.options};
  });
  CHECK_THAT(common_error(errors), says(call == "ibv_reg_mr" ? "ulimit -l" : call + " failed on node"));
}

TEST_CASE("a device that cannot be opened stops only a job that names it") {
  const auto error_with = [](const char* hca) {
    softnic::install(softnic::roce_rails(1, 2));
    softnic::fail_call("ibv_open_device", 1, EPERM);
    return error_of([&] { Communicator{{.hca = hca}}.check(); });
  };
  CHECK(error_with("") == "");
  CHECK_THAT(error_with("node0_hca0"), says("ibv_open_device failed on node0_hca0"));
  CHECK_THAT(error_of([] { Communicator{{.hca = "node0_hca1:2"}}.check(); }), says("node0_hca1 has no such port"));
}

TEST_CASE("peers can write the inbound part and nothing else, in order") {
  std::multiset<unsigned> access;
  try_on(softnic::roce_rails(2, 1), 2, [&](Rank& rank) {
    const Communicator comm{rank.options};
    for (const auto& region : softnic::regions())
      if (rank.index() == 0 && region.bytes > detail::control_share_offset(2)) access.insert(region.access);
    rank.meet();
  });
  constexpr unsigned kLocal = IBV_ACCESS_LOCAL_WRITE;
  constexpr unsigned kRemote = kLocal | IBV_ACCESS_REMOTE_WRITE;
  CHECK(access == std::multiset{kLocal, kLocal, kRemote, kRemote});
}

TEST_CASE("a pulled cable fails every rank, naming the devices") {
  const Strings errors = try_on(softnic::roce_rails(3, 1), 3, [](Rank& rank) {
    Communicator comm{rank.options};
    rank.meet();
    if (rank.index() == 2) softnic::set_cable("node2_hca0", false);
    rank.meet();
    float value = 1;
    const std::string error = error_of([&] { comm.allreduce(&value, &value, 1); });
    rank.meet();
    throw Error(error);
  });
  for (const std::string& error : errors) {
    CHECK_THAT(error, says(": writes get no answer"));
    CHECK_THAT(error, says("node2_hca0"));
  }
}

}  // namespace
}  // namespace tutti::test
