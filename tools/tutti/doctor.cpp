// `tutti doctor`: its flags, and its findings as text or JSON.

#include <CLI/CLI.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/names.hpp"
#include "lib/base/ranks.hpp"
#include "lib/topology/routes.hpp"
#include "tools/doctor/drawing.hpp"
#include "tools/doctor/findings.hpp"
#include "tools/tutti/commands.hpp"
#include "tools/tutti/hosts.hpp"

namespace tutti::cli {
namespace {

using namespace detail;
using namespace doctor;
using Json = nlohmann::ordered_json;

struct DoctorFlags {
  int ranks = 4;
  bool json = false;
};

/// A way by which two ranks are relayed. Its figures are those of its measured hops: their sum, and the least.
struct Relayed {
  int low, high;
  std::vector<int> via;
  double microseconds = 0, gbs = INFINITY;
};

Relayed add_up(const Network& network, const Routes& routes, int low, int high, int route) {
  Relayed way{low, high, routes.relays(low, route, high)};
  for (int rank = high; rank != low; rank = routes.hop(low, route, rank).from) {
    const std::optional path = network.cabling.paths[routes.hop(low, route, rank).path];
    const Reading& hop = *std::ranges::find(network.readings, path, &Reading::pair);
    way.microseconds += hop.microseconds, way.gbs = std::min({way.gbs, hop.gbs_up, hop.gbs_down});
  }
  return way;
}

std::vector<Relayed> relayed_ways(const Network& network) {
  const Routes routes{network.nodes, network.cabling.paths};
  const Graph joined = graph_of(network.cabling.paths);
  std::vector<Relayed> ways;
  for (int low = 0; std::cmp_less(low, network.nodes.size()); ++low) {
    for (const int high : Ranks{routes.reached(low) & ~joined[low] & ~ranks_below(low)}) {
      std::set<std::vector<int>> seen;
      for (int route = 0; route < kRoutes; ++route)
        if (Relayed way = add_up(network, routes, low, high, route); seen.insert(way.via).second)
          ways.push_back(std::move(way));
    }
  }
  return ways;
}

std::string maps_text(const Network& network) {
  return format_maps(maps_of(network.cabling.paths, static_cast<int>(network.nodes.size())));
}

void print_machine(const Machine& machine, int ranks) {
  fmt::print("This machine: {}\n", machine.host);
  for (std::size_t index = 0; const Port& port : machine.ports) {
    fmt::print("  device {}  {}", index++, port.usable() ? port.text() : port.problem());
    if (port.usable()) fmt::print(", MTU {}, {} Gb/s", port.mtu, port.gbps);
    if (!port.pcie.address.unknown) fmt::print(", PCIe link {}", port.pcie.link_name());
    fmt::print("{}\n", port.pcie.speed.lanes != 0 ? " at " + port.pcie.speed.text() : "");
  }
  if (machine.ports.empty()) fmt::print("  devices   none\n");
  if (!machine.left_out.empty()) fmt::print("  left out  {} more\n", machine.left_out.size());
  fmt::print("  memlock   {}; {} ranks need {} KiB\n",
             machine.memlock_limit ? fmt::format("{} KiB", *machine.memlock_limit >> 10) : "unlimited", ranks,
             machine.memlock_needed >> 10);
  fmt::print("  GPU       {}\n  cores     {}\n", machine.gpu, machine.cores);
}

void print_network(const Network& network) {
  fmt::print("\nCabling: {}\n{}", layout_of(network), draw(network));
  fmt::print("\nPaths: the latency of 8 bytes one way, and the bandwidth of both ways at once\n");
  for (const Reading& reading : network.readings) {
    fmt::print("  {:>2} - {:<2} {:9} {:8.1f} us {:7.3g} + {:<7.3g} GB/s", reading.low, reading.high,
               name_of(reading.kind), reading.microseconds, reading.gbs_up, reading.gbs_down);
    if (const auto& path = reading.pair)
      fmt::print("  {} -- {}, MTU {}{}", path->low.port_in(network.nodes).name.view(),
                 path->high.port_in(network.nodes).name.view(), path->mtu,
                 path->via >= 0 ? fmt::format(", through rank {}", path->via) : "");
    fmt::print("\n");
  }
  for (const auto& [low, high, via, microseconds, gbs] : relayed_ways(network))
    fmt::print("  {:>2} - {:<2} relayed   {:8.1f} us {:7.3g} + {:<7.3g} GB/s  through {}, worked out from its hops\n",
               low, high, microseconds, gbs, gbs, name_ranks(via));
  if (!network.cabling.paths.empty())
    fmt::print("\nThe map in use, which need not be set:\n  TUTTI_PEER_HCA_MAPS='{}'\n", maps_text(network));
}

void print_text(const Findings& findings, int ranks) {
  print_machine(findings.machine, ranks);
  if (findings.network) print_network(*findings.network);
  fmt::print("\n{}\n", findings.problems.empty() ? "No problem found." : "Problems:");
  for (const auto& [fault, what, cure] : findings.problems)
    fmt::print("  {}: {}\n{}", fault ? "fault" : "warning", what, cure.empty() ? "" : fmt::format("    {}\n", cure));
}

Json to_json(const Machine& machine) {
  Json devices = Json::array();
  for (const Port& port : machine.ports) {
    Json gids = Json::array();
    for (const Gid& gid : port.gids) gids.push_back({{"index", gid.index}, {"address", gid.text()}});
    devices.push_back({{"name", port.name.view()},
                       {"up", port.up},
                       {"gids", gids},
                       {"mtu", port.mtu},
                       {"gbps", port.gbps},
                       {"pcie_link", port.pcie.link_name()}});
  }
  return {{"host", machine.host},
          {"devices", devices},
          {"memlock_limit", machine.memlock_limit ? Json(*machine.memlock_limit) : Json()},
          {"memlock_needed", machine.memlock_needed},
          {"gpu", machine.gpu},
          {"cores", machine.cores}};
}

Json to_json(const Network& network) {
  Json paths = Json::array();
  for (const Reading& reading : network.readings) {
    Json& entry = paths.emplace_back(Json{{"ranks", {reading.low, reading.high}},
                                          {"kind", name_of(reading.kind)},
                                          {"latency_us", reading.microseconds},
                                          {"bandwidth_gbs", {reading.gbs_up, reading.gbs_down}}});
    const auto& path = reading.pair;
    if (!path) continue;
    entry["devices"] =
        Json::array({path->low.port_in(network.nodes).name.view(), path->high.port_in(network.nodes).name.view()});
    entry["mtu"] = path->mtu;
    if (path->via >= 0) entry["via"] = {path->via};
  }
  for (const auto& [low, high, via, microseconds, gbs] : relayed_ways(network))
    paths.push_back({{"ranks", {low, high}},
                     {"kind", name_of(PathKind::relayed)},
                     {"latency_us", microseconds},
                     {"bandwidth_gbs", {gbs, gbs}},
                     {"via", via}});
  return {{"hosts", network.hosts},
          {"layout", layout_of(network)},
          {"order", network.shape.order},
          {"paths", paths},
          {"peer_hca_maps", maps_text(network)}};
}

void print_json(const Findings& findings) {
  Json problems = Json::array();
  for (const auto& [fault, what, cure] : findings.problems)
    problems.push_back({{"severity", fault ? "fault" : "warning"}, {"what", what}, {"cure", cure}});
  const Json document{{"version", TUTTI_VERSION},
                      {"machine", to_json(findings.machine)},
                      {"network", findings.network ? to_json(*findings.network) : Json()},
                      {"problems", problems}};
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
}

int run(const DoctorFlags& flags) {
  const Options options = Options::from_env();
  const int ranks = options.size > 1 ? options.size : flags.ranks;
  const Findings findings = examine(
      options, ranks, [&](const std::string& step) { fmt::print(stderr, "tutti[{}]: {}\n", options.rank, step); });
  // Ranks that one launcher started here share a terminal, so the first speaks for them.
  if (!findings.network || !findings.network->shares_machine_with_lower_rank)
    flags.json ? print_json(findings) : print_text(findings, ranks);
  return findings.has_fault() ? 1 : 0;
}

}  // namespace

void add_doctor(CLI::App& app, int& status) {
  const auto flags = std::make_shared<DoctorFlags>();
  CLI::App* command = app.add_subcommand(
      "doctor", "Check this machine. With -H, or started once for each rank, check the cabling too.");
  command->footer(
      "Without ssh, run on every node: RANK=0 WORLD_SIZE=4 MASTER_ADDR=first-node tutti doctor\n"
      "The exit status is 1 if there is a fault.");
  command->add_option("-n,--ranks", flags->ranks, "When alone, the number of ranks to check the memlock limit for")
      ->capture_default_str()
      ->check(CLI::Range(1, kMaxRanks));
  command->add_flag("--json", flags->json, "Print one JSON document instead of the report");
  offer_hosts(*command, status, [flags] { return run(*flags); });
}

}  // namespace tutti::cli
