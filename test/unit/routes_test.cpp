// Route planning over random cablings and rank orders, with a model in place of the probes.

#include "lib/topology/routes.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "lib/base/ranks.hpp"
#include "lib/network/regions.hpp"
#include "lib/topology/cabling.hpp"
#include "lib/topology/streams.hpp"
#include "lib/topology/waves.hpp"
#include "lib/transport/control_region.hpp"
#include "support/catch.hpp"

namespace tutti::detail {
namespace {

enum class Layout { ring, chain, switched };

/// Sparks whose cages, ranks and device lists are in any order.
struct Site {
  Site(Layout layout, int size, std::mt19937& random, bool usual = false) : nodes(size), segments(size), ranks(size) {
    std::iota(ranks.begin(), ranks.end(), 0);
    if (!usual) std::ranges::shuffle(ranks, random);
    const bool one_subnet = !usual && random() % 3 == 0;
    for (int place = 0; place < size; ++place) {
      const int rank = ranks[place];
      const int flipped = usual ? 0 : static_cast<int>(random() % 2);
      std::array order{0, 1, 2, 3};
      if (!usual && random() % 3 == 0) std::ranges::shuffle(order, random);
      for (const int device : order) {
        const int cage = device % 2;
        const int cable = (place + size - (cage ^ flipped)) % size;
        const int segment = layout == Layout::switched ? cage : cable;
        Gid gid{.bytes = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10}, .prefix = 120};
        if (!one_subnet) gid.bytes[13] = segment, gid.bytes[14] = device / 2;
        gid.bytes[15] = 4 * place + device;
        Port port{.name = FixedText<64>{"device"}, .mtu = 4096, .ethernet = true};
        port.pcie.address = {false, static_cast<std::uint32_t>(device / 2), 1, 0, static_cast<std::uint32_t>(cage)};
        port.up = layout != Layout::chain || cable != size - 1 || random() % 2 == 0;
        port.gids.push_back(gid);
        nodes[rank].ports.push_back(port);
        segments[rank].push_back(layout == Layout::chain && cable == size - 1 ? -1 - place : segment);
      }
      nodes[rank].remote = peers_of(rank, size);
    }
  }

  int segment(const End& end) const { return segments[end.rank][end.port]; }

  /// `forwarded_seconds` is against one for a direct hop. With 0, nothing is forwarded.
  PortPairs paths(double forwarded_seconds = 0, int wanted = 2) const {
    const auto probe = [&](const PortPairs& pairs) {
      ProbeResults results;
      for (const PortPair& each : pairs) {
        const bool works = each.forwarded ? forwarded_seconds != 0 : segment(each.low) == segment(each.high);
        results.push_back({each, works ? "" : "no answer", each.forwarded ? forwarded_seconds : 1});
      }
      return results;
    };
    PortPairs paths = choose_direct(nodes, working(explore(nodes, probe)));
    PortPairs all = forwarding_candidates(nodes, paths);
    all.insert(all.end(), paths.begin(), paths.end());
    std::ranges::copy(choose_forwarded(nodes, probe(all), wanted), std::back_inserter(paths));
    return paths;
  }

  int cables_between(int a, int b, Layout layout) const {
    const int gap = static_cast<int>(std::abs(std::ranges::find(ranks, a) - std::ranges::find(ranks, b)));
    if (layout == Layout::switched) return 1;
    return layout == Layout::chain ? gap : std::min(gap, static_cast<int>(ranks.size()) - gap);
  }

  std::vector<Node> nodes;
  std::vector<std::vector<int>> segments;
  std::vector<int> ranks;  // by place along the cables
};

/// What crosses each PCIe link and each direction of each cable, if every rank sends on the first `count` routes.
struct Loads {
  Loads(const Site& site, const PortPairs& paths, const Routes& routes, int count, bool shared) {
    for (int source = 0; std::cmp_less(source, site.nodes.size()); ++source) {
      for (int route = 0; route < count; ++route) {
        for (const int rank : Ranks{routes.reached(source)}) {
          const auto [from, index] = routes.hop(source, route, rank);
          const PortPair& path = paths[index];
          const int payloads = shared ? 1 : std::popcount(routes.subtree(source, route, rank));
          sent[from][site.nodes[from].link_of(path.at(from).port)] += payloads;
          received[rank][site.nodes[rank].link_of(path.at(rank).port)] += payloads;
          cables[0][path.forwarded ? from * kMaxRanks + path.via : from * kMaxRanks + rank] += payloads;
          if (path.forwarded) cables[0][path.via * kMaxRanks + rank] += payloads;
        }
      }
    }
  }

  std::map<int, std::map<int, int>> sent, received, cables;
};

/// The highest load over the lowest, in the group where that is worst. A missing member carries nothing.
double imbalance(const std::map<int, std::map<int, int>>& groups, std::size_t members) {
  double worst = 1;
  for (const auto& [group, loads] : groups) {
    const auto [least, most] = std::ranges::minmax_element(loads, {}, [](const auto& each) { return each.second; });
    worst = std::max(worst, loads.size() < members ? INFINITY : 1.0 * most->second / least->second);
  }
  return worst;
}

void check_maps(const Site& site, const PortPairs& paths) {
  const int size = static_cast<int>(site.nodes.size());
  const std::string text = format_maps(maps_of(paths, size));
  std::vector<PeerMap> maps(site.nodes.size());
  for (int rank = 0; rank < size; ++rank) maps[rank] = PeerMap::of({.rank = rank, .size = size, .peer_hca_maps = text});
  require_matching(maps);
  std::array<std::array<int, kMaxRanks>, kMaxRanks> next{};
  for (const auto& [low, high, mtu, forwarded, via] : paths) {
    const int i = next[low.rank][high.rank]++;
    const End here{low.rank, maps[low.rank].peers[high.rank][i], 0};
    const End there{high.rank, maps[high.rank].peers[low.rank][i], 0};
    if (!forwarded) REQUIRE(site.segment(here) == site.segment(there));
    if (forwarded) REQUIRE(std::ranges::count(site.segments[via], site.segment(here)) == 2);
    if (forwarded) REQUIRE(std::ranges::count(site.segments[via], site.segment(there)) == 2);
  }
}

void check_trees(const Site& site, Layout layout, const PortPairs& paths, const Routes& routes) {
  const int size = static_cast<int>(site.nodes.size());
  for (int source = 0; source < size; ++source) {
    REQUIRE(routes.reached(source) == site.nodes[source].remote);
    for (int route = 0; route < kRoutes; ++route) {
      RankSet reached = 0;
      for (const int next : routes.next_ranks(source, route, source)) reached ^= routes.subtree(source, route, next);
      REQUIRE(reached == peers_of(source, size));
      for (const int rank : Ranks{routes.reached(source)}) {
        int cables = 0;
        for (int at = rank; at != source;) {
          const auto [from, path] = routes.hop(source, route, at);
          REQUIRE(paths[path].joins(from, std::exchange(at, from)));
          cables += paths[path].forwarded ? 2 : 1;
        }
        REQUIRE(cables == site.cables_between(source, rank, layout));
      }
    }
  }
}

TEST_CASE("ports whose likeliest addresses get no answer try their others") {
  std::mt19937 random{test_seed()};
  Site site{Layout::switched, 2, random, true};
  for (Node& node : site.nodes) {
    for (Port port : std::exchange(node.ports, {})) {
      Gid second = port.gids[0];
      second.bytes[12] = 172;
      port.gids.push_back(second);
      node.ports.push_back(port);
    }
  }
  const auto probe = [](const PortPairs& pairs) {
    ProbeResults results;
    for (const PortPair& each : pairs) results.push_back({each, each.low.gid == 1 ? "" : "no answer", 1});
    return results;
  };
  const PortPairs found = working(explore(site.nodes, probe));
  CHECK(found.size() == 4);
  CHECK(std::ranges::all_of(found, [](const PortPair& each) { return each.high.gid == 1; }));
}

TEST_CASE("ports that are slow to resolve are asked again, though another subnet has answered them first") {
  std::mt19937 random{test_seed()};
  const Site site{Layout::ring, 4, random, true};
  int round = 0;
  const auto probe = [&](const PortPairs& pairs) {
    ProbeResults results;
    for (const PortPair& each : pairs) {
      const bool works = site.segment(each.low) == site.segment(each.high) && round != 0;
      results.push_back({.pair = each, .fault = works ? "" : "no answer", .unresolved = !works});
    }
    return ++round, results;
  };
  const PortPairs paths = choose_direct(site.nodes, working(explore(site.nodes, probe)));
  CHECK(paths.size() == 8);
  CHECK(std::ranges::all_of(paths, [&](const PortPair& each) { return looks_adjacent(site.nodes, each); }));
}

TEST_CASE("ports that are slow to resolve are asked again, though a link-local address has answered them first") {
  std::mt19937 random{test_seed()};
  Site site{Layout::ring, 4, random, true};
  for (Node& node : site.nodes) {
    for (Port port : std::exchange(node.ports, {})) {
      port.gids.push_back({.bytes = {0xfe, 0x80}, .prefix = 64});
      node.ports.push_back(port);
    }
  }
  int round = 0;
  const auto probe = [&](const PortPairs& pairs) {
    ProbeResults results;
    for (const PortPair& each : pairs) {
      const bool works = site.segment(each.low) == site.segment(each.high) && (each.low.gid == 1 || round > 1);
      results.push_back({.pair = each, .fault = works ? "" : "no answer", .unresolved = !works});
    }
    return ++round, results;
  };
  const PortPairs paths = choose_direct(site.nodes, working(explore(site.nodes, probe)));
  CHECK(paths.size() == 8);
  CHECK(std::ranges::all_of(paths, [](const PortPair& each) { return each.low.gid == 0; }));
}

TEST_CASE("on any cabling the ends of each path meet, each pair has a shortest route, and loads are even") {
  std::mt19937 random{test_seed()};
  for (int probed = 0; probed < 120; ++probed) {
    const auto layout = static_cast<Layout>(probed % 3);
    const int size = 2 + static_cast<int>(random() % 7);
    const double forwarded_seconds = std::array{0.0, 1.5, 2.5}[random() % 3];
    const int wanted = random() % 2 == 0 ? 2 : 4;
    CAPTURE(test_seed(), probed, layout, size, forwarded_seconds, wanted);
    const Site site{layout, size, random};
    const PortPairs paths = site.paths(forwarded_seconds, wanted);
    const bool far_apart = size >= (layout == Layout::ring ? 4 : 3) && layout != Layout::switched;
    REQUIRE(std::ranges::any_of(paths, &PortPair::forwarded) == (far_apart && forwarded_seconds == 1.5));
    check_maps(site, paths);

    const Routes routes{site.nodes, paths};
    check_trees(site, layout, paths, routes);
    REQUIRE(routes.summary().is_ring == (layout == Layout::ring && size >= 4));
    for (const bool shared : {true, false}) {
      CAPTURE(shared);
      const Loads loads{site, paths, routes, kRoutes, shared};
      // Relays between forwarded paths have more ways to choose from than eight routes can share out exactly.
      const double most = forwarded_seconds == 1.5 && size > 5 ? 1.35 : 1;
      REQUIRE(imbalance(loads.sent, 2) <= most);
      REQUIRE(imbalance(loads.received, 2) <= most);
      if (routes.summary().is_ring) REQUIRE(imbalance(loads.cables, 2 * size) == 1);
    }
    // A small call has one route, and its first puts must leave side by side.
    for (int rank = 0; rank < size; ++rank) {
      std::map<int, int> puts;
      const std::vector next = routes.next_ranks(rank, 0, rank);
      for (const int to : next) ++puts[site.nodes[rank].link_of(paths[routes.hop(rank, 0, to).path].at(rank).port)];
      for (const auto& [link, count] : puts) REQUIRE(count <= (std::ssize(next) + 1) / 2);
    }
  }
}

TEST_CASE("eight ranks pin at most 64 MiB each, on any cabling") {
  std::mt19937 random{test_seed()};
  const Site site{GENERATE(Layout::switched, Layout::ring, Layout::chain), 8, random};
  const Routes routes{site.nodes, site.paths()};
  const StreamLayout layout{
      site.nodes, routes, {ring_tiles(8, routes.summary().most_relayed), GENERATE(false, true), false, true}};
  const std::size_t others = ControlRegion{8}.bytes() + RmaRegion{8, Options{}.window_bytes}.bytes();
  for (int rank = 0; rank < 8; ++rank) CHECK(layout.outbound_bytes(rank) + layout.inbound_bytes() + others <= 64 << 20);
}

TEST_CASE("the usual ring gets the usual map") {
  std::mt19937 random{test_seed()};
  const Site site{Layout::ring, 4, random, true};
  CHECK(format_maps(maps_of(site.paths(1.5), 4)) ==
        "1=0/2,2=0/3,3=1/3;0=1/3,2=0/2,3=0/3;0=1/2,1=1/3,3=0/2;0=0/2,1=1/2,2=1/3");
  CHECK(format_maps(maps_of(site.paths(), 4)) ==
        "1=0/2,2=none,3=1/3;0=1/3,2=0/2,3=none;0=none,1=1/3,3=0/2;0=0/2,1=none,2=1/3");
}

TEST_CASE("a rank relays for none whose memory it maps") {
  std::mt19937 random{test_seed()};
  Site site{Layout::chain, 4, random, true};
  site.nodes[0].remote &= ~only(2), site.nodes[2].remote &= ~only(0);
  const Routes routes{site.nodes, site.paths()};
  CHECK(routes.reached(0) == only(1));
  CHECK(routes.reached(3) == (only(1) | only(2)));
}

TEST_CASE("waves load the cables as their modes promise, on any ring of four") {
  std::mt19937 random{test_seed()};
  for (int probed = 0; probed < 30; ++probed) {
    const Site site{Layout::ring, 4, random};
    const PortPairs paths = site.paths(1.5);
    const RouteSummary shape = Routes{site.nodes, paths}.summary();
    // For each wave, the loads that directed cables have: of direct paths, and of forwarded ones.
    using Waves = std::vector<std::set<std::pair<int, int>>>;
    const auto loads = [&](WaveMode mode) {
      std::map<int, std::map<std::pair<int, int>, std::pair<int, int>>> waves;
      for (const PortPair& path : paths) {
        for (const int from : {path.low.rank, path.high.rank}) {
          auto& cables = waves[wave_of(path, from, mode, shape)];
          const int to = path.across(from).rank;
          path.forwarded ? (++cables[{from, path.via}].second, ++cables[{path.via, to}].second)
                         : ++cables[{from, to}].first;
        }
      }
      Waves kinds;
      for (const auto& [wave, cables] : waves) {
        REQUIRE(cables.size() == 8);
        auto& seen = kinds.emplace_back();
        for (const auto& [cable, load] : cables) seen.insert(load);
      }
      return kinds;
    };
    CHECK(loads(WaveMode::two) == Waves{{{2, 0}}, {{0, 2}}});
    CHECK(loads(WaveMode::opposite_first) == Waves{{{0, 2}}, {{2, 0}}});
    CHECK(loads(WaveMode::mixed2) == Waves{{{2, 0}, {0, 2}}, {{2, 0}, {0, 2}}});
    CHECK(loads(WaveMode::strict3) == Waves{{{2, 0}}, {{0, 1}}, {{0, 1}}});
    CHECK(loads(WaveMode::balanced32) == Waves{{{2, 2}}});
  }
}

}  // namespace
}  // namespace tutti::detail
