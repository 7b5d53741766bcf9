// Which of their interfaces machines with no RDMA use.

#include "lib/topology/tcp_cabling.hpp"

#include "lib/base/ranks.hpp"
#include "lib/transport/socket_nic.hpp"
#include "support/catch.hpp"

namespace tutti::detail {
namespace {

struct Network {
  std::string name;
  double gbps;  // 0 if it passes nothing
  std::vector<int> ranks;
};

/// "0-1:usb 1-2:usb"
std::string chosen_on(int size, const std::vector<Network>& networks) {
  std::vector<Node> nodes(size);
  std::vector<std::vector<Port>> offered(size);
  for (int rank = 0; rank < size; ++rank) nodes[rank].remote = peers_of(rank, size);
  for (int subnet = 0; const Network& network : networks) {
    for (const int rank : network.ranks)
      offered[rank].push_back(
          port_of({network.name, Endpoint::resolve(fmt::format("10.0.{}.{}", subnet, rank + 1), 0)[0], 24}));
    ++subnet;
  }
  nodes = with_shared_subnets(nodes, offered);
  ProbeResults results;
  for (const PortPair& pair : pairs_on_subnets(nodes)) {
    const double gbps = networks.at(pair.low.gid_in(nodes).bytes[14]).gbps;
    results.push_back({.pair = pair, .fault = gbps == 0 ? "silent" : "", .bytes_per_second = gbps});
  }
  std::vector<std::string> words;
  for (const PortPair& path : choose_fastest(nodes, results))
    words.push_back(fmt::format("{}-{}:{}", path.low.rank, path.high.rank, path.low.port_in(nodes).name.view()));
  return fmt::to_string(fmt::join(words, " "));
}

TEST_CASE("TCP takes all interfaces of a pair that have half the rate of the best") {
  CHECK(chosen_on(2, {{"lan", 2.5, {0, 1}}, {"a", 9, {0, 1}}, {"b", 10, {0, 1}}}) == "0-1:a 0-1:b");
  CHECK(chosen_on(2, {{"lan", 9, {0, 1}}, {"a", 10, {0, 1}}, {"wifi", 0.2, {0, 1}}}) == "0-1:lan 0-1:a");
  CHECK(chosen_on(2, {{"lan", 1, {0, 1}}, {"a", 0, {0, 1}}}) == "0-1:lan");
}

TEST_CASE("TCP relays over fast cables rather than use a slow LAN") {
  std::vector<Network> ring{
      {"lan", 1, {0, 1, 2, 3}}, {"a", 10, {0, 1}}, {"b", 10, {1, 2}}, {"c", 9, {2, 3}}, {"d", 8, {3, 0}}};
  CHECK(chosen_on(4, ring) == "0-1:a 0-3:d 1-2:b 2-3:c");
  ring.resize(3);  // rank 3 has only the LAN
  CHECK(chosen_on(4, ring) == "0-1:a 0-2:lan 0-3:lan 1-2:b 1-3:lan 2-3:lan");
  ring[0].gbps = 0;
  CHECK(chosen_on(4, ring).empty());
}

TEST_CASE("interfaces that lead to no peer leave room for those that do") {
  CHECK(chosen_on(2, {{"lan", 1, {0, 1}}, {"vpn", 1, {0}}, {"pods", 1, {0}}, {"wifi", 1, {0}}, {"a", 10, {0, 1}}}) ==
        "0-1:a");
}

}  // namespace
}  // namespace tutti::detail
