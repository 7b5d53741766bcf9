#include "tools/doctor/diagnosis.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "lib/base/ranks.hpp"
#include "tools/doctor/drawing.hpp"

namespace tutti::doctor {
namespace {

using namespace detail;

/// A path is slow below this share of what its like reach, or of what its hardware should.
constexpr double kSlowShare = 0.4;
/// In microseconds. A write takes about 2 between ConnectX NICs, and a few times that over USB4.
constexpr double kMostLatency = 25;

class Diagnosis {
 public:
  Diagnosis(const Network& network, const Options& options)
      : network_(network), nodes_(network.nodes), options_(options) {}

  Problems run() && {
    const Graph joined = graph_of(network_.cabling.paths);
    for (int rank = 0; std::cmp_less(rank, nodes_.size()); ++rank) {
      if (joined[rank] && network_.has_rdma()) check_links(rank);
      for (const int peer : Ranks{nodes_[rank].remote & ~ranks_below(rank)}) check_forwarding(rank, peer);
    }
    if (layout_of(network_).starts_with("a chain"))
      problems_.push_back({false,
                           fmt::format("the ranks form an open chain, with ends at ranks {} and {}",
                                       network_.shape.order.front(), network_.shape.order.back()),
                           "If a cable joins those two, it is dead or has no addresses. A ring has shorter routes and "
                           "survives a pulled cable."});
    for (const Reading& reading : network_.readings) {
      if (reading.kind == PathKind::tcp && !reading.pair) check_tcp(reading);
      if (reading.kind == PathKind::direct && reading.pair) check_ends(*reading.pair);
      check_speed(reading);
    }
    return std::move(problems_);
  }

 private:
  std::string name(const End& end) const {
    return fmt::format("{} of rank {}", end.port_in(nodes_).name.view(), end.rank);
  }
  std::string name(const PortPair& path) const { return fmt::format("{} and {}", name(path.low), name(path.high)); }

  void check_links(int rank) {
    const Node& node = nodes_[rank];
    for (int link = 0; link < node.ports.size(); ++link) {
      std::vector<std::string> idle;
      std::vector<int> unused;
      bool busy = false;
      for (int port = link; port < node.ports.size(); ++port) {
        if (node.link_of(port) != link) continue;
        const Port& each = node.ports[port];
        if (is_used({rank, port, 0}, network_.cabling.paths)) {
          busy = true;
        } else {
          idle.push_back(each.usable() ? fmt::format("{} is on no path", each.text()) : each.problem());
          if (each.usable()) unused.push_back(port);
        }
      }
      if (idle.empty()) continue;
      const char* const cure =
          "If it leads to one of these ranks, bring it up with an address in the subnet of its like there, and keep it "
          "in "
          "any map. If not, leave it out with TUTTI_HCA.";
      if (!busy && !node.ports[link].pcie.address.unknown) {
        problems_.push_back({true,
                             fmt::format("PCIe link {} of rank {} is idle: {}", node.ports[link].pcie.link_name(), rank,
                                         fmt::join(idle, ", ")),
                             cure});
        continue;
      }
      for (const int port : unused)
        problems_.push_back({false, fmt::format("{} of rank {} is on no path", node.ports[port].text(), rank), cure});
    }
  }

  void check_ends(const PortPair& path) {
    const Port& low = path.low.port_in(nodes_);
    const Port& high = path.high.port_in(nodes_);
    if (low.mtu != high.mtu)
      problems_.push_back({true, fmt::format("{} have unequal MTUs, {} and {}", name(path), low.mtu, high.mtu),
                           "Set both interfaces to MTU 9000. Until then tutti uses the smaller."});
    int fastest = 0;
    for (const PortPair& other : network_.cabling.paths) fastest = std::max(fastest, other.low.port_in(nodes_).gbps);
    if (const int gbps = std::min(low.gbps, high.gbps); gbps < fastest)
      problems_.push_back(
          {true,
           fmt::format("the link between {} is slow: it runs at {} Gb/s, and others at {}", name(path), gbps, fastest),
           "Seat the cable again or swap it, and see with ethtool that no speed is forced."});
  }

  /// What the port and its PCIe link can carry, in GB/s; 0 if that is unknown.
  double rated(const End& end) const {
    const Port& port = end.port_in(nodes_);
    return std::min<double>(port.gbps, port.pcie.speed.total()) / 8;
  }

  void check_speed(const Reading& reading) {
    const std::string ends =
        reading.pair ? name(*reading.pair) : fmt::format("ranks {} and {}", reading.low, reading.high);
    const double gbs = std::min(reading.gbs_up, reading.gbs_down);
    if (gbs == 0) {
      problems_.push_back({true, fmt::format("the path between {} broke under load", ends),
                           reading.kind == PathKind::forwarded
                               ? "Lower TUTTI_FORWARD_WINDOW to half of the neighbour's hairpin queue."
                               : "Seat the cable again or swap it."});
      return;
    }
    if (reading.kind != PathKind::direct || !reading.pair) return;
    if (reading.microseconds > kMostLatency)
      problems_.push_back(
          {false,
           fmt::format("the link between {} has a latency of {:.0f} us, where RDMA should stay under {}", ends,
                       reading.microseconds, kMostLatency),
           "Stop other work and try again. Then set the CPU governor to performance on both machines."});
    std::vector<double> all;
    for (const Reading& other : network_.readings)
      if (other.kind == PathKind::direct) all.push_back(std::min(other.gbs_up, other.gbs_down));
    std::ranges::sort(all);
    const double expected =
        std::max(all[all.size() / 2], std::min(rated(reading.pair->low), rated(reading.pair->high)));
    if (gbs < kSlowShare * expected)
      problems_.push_back(
          {true, fmt::format("the link between {} is slow: {:.3g} GB/s where {:.3g} was expected", ends, gbs, expected),
           "Stop other traffic and try again. Then seat the cable again or swap it, and power both machines off and "
           "on."});
  }

  /// A site may forward only as many paths as it uses, and most forward none. Neither is a fault.
  void check_forwarding(int low, int high) {
    const ProbeResults& tried = network_.cabling.tried;
    const auto works = [](const ProbeResult& probed) { return probed.pair.forwarded && probed.worked(); };
    if (options_.opposite_paths == 0 && std::ranges::none_of(tried, works)) return;
    std::map<int, std::vector<std::string>> dead;  // by the rank in between
    RankSet forwarding = 0;
    int alive = 0;
    for (const ProbeResult& probed : tried) {
      if (probed.pair.via < 0 || !probed.pair.joins(low, high)) continue;
      if (probed.worked()) ++alive, forwarding |= only(probed.pair.via);
      if (!probed.worked()) dead[probed.pair.via].emplace_back(probed.pair.low.port_in(nodes_).name.view());
    }
    if (alive >= forwarded_paths_wanted(options_))
      std::erase_if(dead, [&](const auto& way) { return contains(forwarding, way.first); });
    for (const auto& [via, ports] : dead)
      problems_.push_back({true,
                           fmt::format("forwarded paths from rank {} through rank {} to rank {} are dead, on {}", low,
                                       via, high, fmt::join(ports, " and ")),
                           fmt::format("Install the forwarding rules on rank {} again: a reboot drops them. The two "
                                       "ends need routes to each other.",
                                       via)});
    if (dead.empty() && alive != 0 && !contains(graph_of(network_.cabling.paths)[low], high)) {
      problems_.push_back(
          {false, fmt::format("ranks {} and {} are relayed, since forwarding between them is slower", low, high),
           "It probably goes through the neighbour's kernel. Install NIC rules there, or leave it as it is."});
    }
  }

  void check_tcp(const Reading& reading) {
    if (options_.transport == Transport::tcp ||
        (nodes_[reading.low].ports.empty() && nodes_[reading.high].ports.empty()))
      return;
    const ProbeResults& results = network_.cabling.explored;
    const auto failed = std::ranges::find_if(results, [&](const ProbeResult& probed) {
      return !probed.worked() && probed.pair.joins(reading.low, reading.high);
    });
    problems_.push_back({true,
                         fmt::format("ranks {} and {} use TCP, since no RDMA route joins them{}", reading.low,
                                     reading.high, failed == results.end() ? "" : ": " + failed->fault),
                         "Check the cables, and that the two ends of each have addresses in one subnet."});
  }

  const Network& network_;
  Nodes nodes_;
  const Options& options_;
  Problems problems_;
};

}  // namespace

Problems diagnose(const Network& network, const Options& options) { return Diagnosis{network, options}.run(); }

}  // namespace tutti::doctor
