// What the doctor finds on sound and on faulty hardware.

#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "support/variables.hpp"
#include "tools/doctor/diagnosis.hpp"
#include "tools/doctor/drawing.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using doctor::Findings;
using softnic::spark_ring;

/// Rank 0's findings. Wires are slow, so that they and not this machine's cores set the rates.
Findings examine(const Hardware& hardware, int size, const Adjust& adjust = [](Options&) {}) {
  harness::count_gpus();
  std::vector<Findings> all(static_cast<std::size_t>(size));
  run_on(hardware, size, [&](Rank& rank) {
    adjust(rank.options);
    all[rank.index()] = doctor::examine(rank.options, size, [](const std::string&) {});
  });
  for (const Findings& findings : all) CHECK(findings.problems.size() == all[0].problems.size());
  return all[0];
}

std::string listed(const Findings& findings, bool faults) {
  std::string text;
  for (const auto& [fault, what, cure] : findings.problems)
    if (fault == faults) text += fmt::format("{} -> {}\n", what, cure);
  return text;
}

TEST_CASE("the doctor draws and measures a sound ring, and finds no fault", "[doctor]") {
  const Findings findings = examine(with_slow_wires(spark_ring(4)), 4);
  CHECK(listed(findings, true) == "");
  const doctor::Network& network = findings.network.value();
  CHECK(doctor::layout_of(network) == "a ring of 4");
  CHECK_THAT(doctor::draw(network),
             says(fmt::format("  [3] {0}\n   |  node3_rocep1s0f0 -- node0_rocep1s0f1\n   |  node3_roceP2p1s0f0 -- "
                              "node0_roceP2p1s0f1\n  [0] {0}, again\n",
                              network.hosts[0])));
  CHECK(network.readings.size() == 8);
  // The stand-in cannot be faster than it is told to be.
  for (const doctor::Reading& reading : network.readings)
    CHECK((reading.microseconds >= 1.5 && reading.gbs_up > 0 && reading.gbs_down > 0 && reading.gbs_up <= 12.3 / 500));
}

TEST_CASE("the doctor draws switches and chains", "[doctor]") {
  const doctor::Network rails = examine(softnic::roce_rails(3, 1), 3).network.value();
  CHECK(doctor::draw(rails) == fmt::format("  switch --+-- [0] {0}  node0_hca0\n           +-- [1] {0}  node1_hca0\n"
                                           "           +-- [2] {0}  node2_hca0\n",
                                           rails.hosts[0]));
  const Findings chain = examine(softnic::spark_chain(3), 3);
  CHECK(doctor::layout_of(chain.network.value()) == "a chain of 3");
  CHECK_THAT(listed(chain, false), says("an open chain, with ends at ranks 0 and 2"));
}

TEST_CASE("the doctor names each fault of a ring, with its cure", "[doctor]") {
  Hardware hardware = with_slow_wires(spark_ring(4, Forwarding::nic));
  hardware[0].mtu = 1024;
  hardware[1].gbps = 25;
  hardware[4].slowdown *= 8;
  hardware[14].active = hardware[15].active = false;
  hardware[8].forwarding = hardware[10].forwarding = Forwarding::off;
  const Findings findings = examine(hardware, 4);
  const std::string faults = listed(findings, true);
  CHECK_THAT(faults,
             says("node0_rocep1s0f0 of rank 0 and node1_rocep1s0f1 of rank 1 have unequal MTUs, 1024 and 4096 -> Set"));
  CHECK_THAT(faults, says("node3_rocep1s0f0 of rank 3 is slow: it runs at 25 Gb/s, and others at 100 -> Seat"));
  CHECK_THAT(faults, says("the link between node1_rocep1s0f0 of rank 1 and node2_rocep1s0f1 of rank 2 is slow"));
  CHECK_THAT(
      faults,
      says("PCIe link 0002:01:00 of rank 3 is idle: node3_roceP2p1s0f0 is down, node3_roceP2p1s0f1 is down -> If"));
  CHECK_THAT(faults,
             says("forwarded paths from rank 1 through rank 2 to rank 3 are dead, on node1_rocep1s0f0 -> Install"));
  CHECK_THAT(listed(findings, false), says("rank 0: node0_rocep1s0f0 has an RDMA MTU of 1024"));
}

TEST_CASE("the doctor names a cable with too long a latency", "[doctor]") {
  doctor::Network network = examine(with_slow_wires(softnic::roce_rails(2, 2)), 2).network.value();
  network.readings[0].microseconds = 2, network.readings[1].microseconds = 60;
  const std::string warnings = listed({.problems = doctor::diagnose(network, {})}, false);
  CHECK_THAT(warnings, says("node0_hca1 of rank 0 and node1_hca1 of rank 1 has a latency of 60 us") && !says("hca0"));
}

// The trials read words while they land, which is a race to TSan.
#ifndef __SANITIZE_THREAD__
TEST_CASE("a cluster is not qualified if a path dies under load", "[doctor]") {
  harness::count_gpus();
  run_on(with_slow_wires(softnic::roce_rails(2, 2), 50), 2, [](Rank& rank) {
    rank.options.environment.decided.emplace("device");
    const auto pull_cable = [](const std::string& step) {
      if (step.starts_with("testing every call")) softnic::set_cable("node0_hca1", false);
    };
    const Findings findings = doctor::examine(rank.options, 2, pull_cable, doctor::Plan{100ms});
    const std::vector<doctor::Check>& checks = findings.qualification.value().checks;
    expect(checks.at(3).outcome == doctor::Check::Outcome::passed, "results stay exact");
    expect(checks.at(4).outcome == doctor::Check::Outcome::failed && findings.has_fault(), "the path is missed");
    expect(checks[4].detail.find("hca1") != std::string::npos, "it is named: " + checks[4].detail);
  });
}
#endif

TEST_CASE("the doctor reports a wrong map beside the cabling as it is", "[doctor]") {
  const Findings findings =
      examine(with_slow_wires(spark_ring(4)), 4, [](Options& o) { o.peer_hca_maps = kReversedMaps; });
  CHECK_THAT(listed(findings, true), says("peer_hca_maps has \"1=1/3\" on rank 0"));
  CHECK(doctor::layout_of(findings.network.value()) == "a ring of 4");
}

TEST_CASE("alone, the doctor checks devices and limits", "[doctor]") {
  Hardware hardware = softnic::spark_chain(2);
  SECTION("a PCIe link that trained low, as sysfs shows it") {
    const auto folder = std::filesystem::temp_directory_path() / fmt::format("tutti-sysfs-{}", getpid());
    std::filesystem::create_directories(folder / "000a:c1:00.1");
    std::filesystem::create_directory_symlink("000a:c1:00.1", folder / "device");
    for (const auto& [file, text] : Variables{{"current_link_speed", "2.5 GT/s PCIe"},
                                              {"max_link_speed", "32.0 GT/s PCIe"},
                                              {"current_link_width", "4"},
                                              {"max_link_width", "4"}})
      std::ofstream{folder / "device" / file} << text << '\n';
    hardware[0].sysfs = folder;
    const Findings findings = examine(hardware, 1);
    std::filesystem::remove_all(folder);
    CHECK(findings.machine.value().ports.back().pcie.link_name() == "000a:c1:00");
    CHECK_THAT(listed(findings, false),
               says("node0_rocep1s0f0 runs at 2.5 GT/s x4, though the device can do 32 GT/s x4"));
  }
  SECTION("a list that leaves a PCIe link out") {
    hardware.resize(4);
    CHECK_THAT(listed(examine(hardware, 1, [](Options& o) { o.hca = "node0_rocep1"; }), false),
               says("PCIe link 0002:01:00 is idle, since node0_roceP2p1s0f0 is not selected"));
  }
  SECTION("no address, and no cable") {
    hardware[0].gids.clear();
    CHECK_THAT(listed(examine(hardware, 1), true), says("node0_rocep1s0f0 has no RoCE address -> Give"));
    hardware[0].active = hardware[2].active = false;
    CHECK_THAT(listed(examine(hardware, 1), true), says("no RDMA port is usable"));
  }
  SECTION("memory that cannot be locked") {
    rlimit usual{};
    getrlimit(RLIMIT_MEMLOCK, &usual);
    const rlimit low{64 << 10, usual.rlim_max};
    setrlimit(RLIMIT_MEMLOCK, &low);
    const Findings findings = examine(hardware, 1, [](Options&) { softnic::fail_call("ibv_reg_mr", 1, ENOMEM); });
    setrlimit(RLIMIT_MEMLOCK, &usual);
    CHECK_THAT(listed(findings, false), says("the memlock limit is 64 KiB, and 1 ranks need 15968 KiB"));
    CHECK_THAT(listed(findings, true), says("cannot register memory"));
  }
}

}  // namespace
}  // namespace tutti::test
