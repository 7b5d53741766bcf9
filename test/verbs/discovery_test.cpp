// Finding the way with no settings, on every kind of cabling.

#include <random>

#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using softnic::spark_chain;
using softnic::spark_ring;

/// Swaps a node's two cables.
void flip(Hardware& hardware, int node) {
  for (const int link : {0, 2}) {
    softnic::Device& a = hardware[4 * node + link];
    softnic::Device& b = hardware[4 * node + link + 1];
    std::swap(a.segment, b.segment), std::swap(a.gids, b.gids), std::swap(a.active, b.active);
  }
}

void give_one_subnet(Hardware& hardware) {
  for (int host = 0; softnic::Device& device : hardware)
    device.gids = {{3, GidType::roce_v2, fmt::format("10.0.0.{}", ++host)}};
}

TEST_CASE("rings and chains work however they are cabled, numbered and addressed", "[ring]") {
  const int size = GENERATE(2, 3, 4, 5, 6, 7, 8);
  const bool closed = GENERATE(true, false);
  std::mt19937 random{test_seed() + 2 * size + closed};
  Hardware hardware = closed ? spark_ring(size) : spark_chain(size);
  for (int node = 0; node < size; ++node)
    if (random() % 2 == 0) flip(hardware, node);
  if (size % 2 == closed) give_one_subnet(hardware);
  for (softnic::Device& device : hardware) {
    device.gids.back().index += static_cast<int>(random() % 3);
    // Where a chain ends, some ports are down and some lead nowhere.
    if (!device.active && random() % 2 == 0)
      device.active = true, device.segment = 100 + static_cast<int>(&device - hardware.data());
  }
  std::ranges::shuffle(hardware, random);
  std::vector<int> nodes(size);
  std::iota(nodes.begin(), nodes.end(), 0);
  std::ranges::shuffle(nodes, random);
  CAPTURE(test_seed(), size, closed, nodes);

  const auto quiet = [](Options& options) { options.log = LogLevel::error; };
  const auto described = described_on(hardware, size, quiet, nodes);
  for (int rank = 0; rank < size; ++rank) {
    std::map<int, std::set<std::string>> devices;
    for (const PathInfo& path : described[rank]) {
      const int gap = std::abs(nodes[rank] - nodes[path.peer]);
      const int cables = closed ? std::min(gap, size - gap) : gap;
      CHECK(path.kind == (cables == 1 ? PathKind::direct : PathKind::relayed));
      CHECK(std::ssize(path.via) == cables - 1);
      const auto device = std::ranges::find(hardware, path.local.device, &softnic::Device::name);
      CHECK(path.local.gid_index == device->gids.back().index);
      CHECK(path.local.gid == device->gids.back().address);
      devices[path.peer].insert(path.local.device);
    }
    CHECK(std::ssize(devices) == size - 1);
    for (const auto& [peer, used] : devices) CHECK(used.size() >= (size == 2 && closed ? 4 : 2));
  }
}

TEST_CASE("a ring with a cable missing is a chain, and one cut in two falls to TCP") {
  Hardware hardware = spark_ring(4);
  const auto pull = [&](int cable) {
    for (softnic::Device& device : hardware) device.active &= device.segment != cable;
  };
  const auto quiet = [](Options& options) { options.log = LogLevel::error; };
  pull(0);
  CHECK(kinds_of(described_on(hardware, 4, quiet)[0]) == "1:relayed 2:relayed 3:direct 3:direct");
  pull(2);
  CHECK_THAT(setup_error(hardware, 4, quiet), says("transport is verbs, but no path leads to rank 1"));
}

TEST_CASE("of a port's addresses, the one that answers is used") {
  Hardware hardware = spark_chain(2);
  const auto gids_used = [&](int pinned) {
    const auto paths = described_on(hardware, 2, [&](Options& options) { options.gid_index = pinned; })[0];
    return fmt::format("{}>{} {}>{}", paths.at(0).local.gid_index, paths[0].remote.gid_index,
                       paths.at(1).local.gid_index, paths[1].remote.gid_index);
  };
  const CapturedLog log;
  SECTION("an old address comes first in the table") {
    hardware[0].gids.push_back({5, GidType::roce_v2, hardware[0].gids[3].address});
    hardware[0].gids[3].address = "192.168.7.7";
    CHECK(gids_used(-1) == "5>3 3>3");
  }
  SECTION("a pinned index holds") { CHECK(gids_used(1) == "1>1 1>1"); }
  SECTION("a pinned index has moved") {
    hardware[0].gids[3].index = 4;
    hardware[0].gids.push_back({3, GidType::roce_v2, "fd00::1"});
    CHECK(gids_used(3) == "4>3 3>3");
    CHECK_THAT(log.text(), says("GID 3 was asked for but reaches no peer, so node0_rocep1s0f0 (10.0.0.1, GID 4)"));
  }
  SECTION("one end has no address of its own") {
    hardware[0].gids.resize(2);
    CHECK(gids_used(-1) == "1>1 3>3");
  }
  SECTION("a pinned index is past the table") {
    CHECK_THAT(setup_error(hardware, 2, [](Options& options) { options.gid_index = 99; }), says("ends at 15"));
  }
}

TEST_CASE("switches joined by a router are one switch") {
  Hardware hardware = softnic::roce_rails(4, 1);
  for (const int node : {2, 3}) hardware[node].gids = {{3, GidType::roce_v2, fmt::format("10.9.0.{}", node)}};
  CHECK(kinds_of(described_on(hardware, 4)[0]) == "1:direct 2:direct 3:direct");
}

}  // namespace
}  // namespace tutti::test
