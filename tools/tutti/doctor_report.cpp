#include "tools/tutti/doctor_report.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/names.hpp"
#include "lib/base/ranks.hpp"
#include "lib/topology/routes.hpp"
#include "tools/doctor/drawing.hpp"

namespace tutti::cli {
namespace {

using namespace detail;
using namespace doctor;
using Json = nlohmann::ordered_json;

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
  if (!network.has_rdma() && !network.cabling.paths.empty()) return {};
  return format_maps(maps_of(network.cabling.paths, static_cast<int>(network.nodes.size())));
}

std::string to_text(const Machine& machine, int ranks) {
  std::string text;
  text += fmt::format("This machine: {}\n", machine.host);
  for (std::size_t index = 0; const Port& port : machine.ports) {
    text += fmt::format("  device {}  {}", index++, port.usable() ? port.text() : port.problem());
    if (port.usable()) text += fmt::format(", MTU {}, {} Gb/s", port.mtu, port.gbps);
    if (!port.pcie.address.unknown) text += fmt::format(", PCIe link {}", port.pcie.link_name());
    text += fmt::format("{}\n", port.pcie.speed.lanes != 0 ? " at " + port.pcie.speed.text() : "");
  }
  if (machine.ports.empty()) text += "  devices   none\n";
  if (!machine.left_out.empty()) text += fmt::format("  left out  {} more\n", machine.left_out.size());
  text += fmt::format("  memlock   {}; {} ranks need {} KiB\n",
                      machine.memlock_limit ? fmt::format("{} KiB", *machine.memlock_limit >> 10) : "unlimited", ranks,
                      machine.memlock_needed >> 10);
  text += fmt::format("  GPU       {}\n  cores     {}\n", machine.gpu, machine.cores);
  return text;
}

std::string to_text(const Network& network) {
  std::string text;
  text += fmt::format("\nCabling: {}\n{}", layout_of(network), draw(network));
  text += "\nPaths: the latency of 8 bytes one way, and the bandwidth of both ways at once\n";
  for (const Reading& reading : network.readings) {
    text += fmt::format("  {:>2} - {:<2} {:9} {:8.1f} us {:7.3g} + {:<7.3g} GB/s", reading.low, reading.high,
                        name_of(reading.kind), reading.microseconds, reading.gbs_up, reading.gbs_down);
    if (const auto& path = reading.pair)
      text += fmt::format("  {} -- {}{}{}", path->low.port_in(network.nodes).name.view(),
                          path->high.port_in(network.nodes).name.view(),
                          network.has_rdma() ? fmt::format(", MTU {}", path->mtu) : "",
                          path->via >= 0 ? fmt::format(", through rank {}", path->via) : "");
    text += '\n';
  }
  for (const auto& [low, high, via, microseconds, gbs] : relayed_ways(network))
    text += fmt::format(
        "  {:>2} - {:<2} relayed   {:8.1f} us {:7.3g} + {:<7.3g} GB/s  through {}, worked out from its hops\n", low,
        high, microseconds, gbs, gbs, name_ranks(via));
  if (network.has_rdma())
    text += fmt::format("\nThe map in use, which need not be set:\n  TUTTI_PEER_HCA_MAPS='{}'\n", maps_text(network));
  return text;
}

std::string to_text(const Qualification& qualification) {
  std::string text = fmt::format("\nChecks under load, on the {} platform\n", qualification.platform);
  for (const auto& [name, outcome, evidence] : qualification.checks)
    text += fmt::format("  {:8} {:23} {}\n", name_of(outcome), name, evidence);
  if (qualification.times.empty()) return text;
  text += fmt::format("\nAll-reduce of bf16, in us. NCCL: {}\n  {:>8} {:>10} {:>10}\n", qualification.nccl, "KiB",
                      "tutti", "NCCL");
  for (const auto& [bytes, tutti, nccl] : qualification.times)
    text += fmt::format("  {:8} {:10.1f} {:>10}\n", bytes >> 10, tutti, nccl ? fmt::format("{:.1f}", *nccl) : "-");
  return text;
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
    if (network.has_rdma()) entry["mtu"] = path->mtu;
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

Json to_json(const Qualification& qualification) {
  Json checks = Json::array();
  for (const auto& [name, outcome, evidence] : qualification.checks)
    checks.push_back({{"name", name}, {"outcome", name_of(outcome)}, {"detail", evidence}});
  Json times = Json::array();
  for (const auto& [bytes, tutti, nccl] : qualification.times)
    times.push_back({{"bytes", bytes}, {"tutti_us", tutti}, {"nccl_us", nccl ? Json(*nccl) : Json()}});
  return {{"platform", qualification.platform}, {"checks", checks}, {"times", times}, {"nccl", qualification.nccl}};
}

/// Not the dumped text, where a host's name could equal a key.
void filter_strings(Json& value, const ReportStyle& style) {  // NOLINT(misc-no-recursion)
  if (value.is_string()) value = style.filter(value.get<std::string>());
  if (value.is_structured())
    for (Json& each : value) filter_strings(each, style);
}

}  // namespace

std::string text_report(const Findings& findings, const ReportStyle& style) {
  std::string text = fmt::format("tutti {}\n", TUTTI_VERSION);
  if (findings.machine) text += to_text(*findings.machine, style.ranks);
  if (findings.network) text += to_text(*findings.network);
  if (findings.qualification) text += to_text(*findings.qualification);
  text += findings.problems.empty() ? "\nNo problem found.\n" : "\nProblems:\n";
  for (const auto& [fault, what, cure] : findings.problems)
    text += fmt::format("  {}: {}\n{}", fault ? "fault" : "warning", what,
                        cure.empty() ? "" : fmt::format("    {}\n", cure));
  if (style.has_verdict) text += fmt::format("\nVerdict: {}qualified.\n", findings.has_fault() ? "not " : "");
  return style.filter(text);
}

std::string json_report(const Findings& findings, const ReportStyle& style) {
  const auto or_null = [](const auto& part) { return part ? to_json(*part) : Json(); };
  Json problems = Json::array();
  for (const auto& [fault, what, cure] : findings.problems)
    problems.push_back({{"severity", fault ? "fault" : "warning"}, {"what", what}, {"cure", cure}});
  Json document{{"version", TUTTI_VERSION},
                {"machine", or_null(findings.machine)},
                {"network", or_null(findings.network)},
                {"qualification", or_null(findings.qualification)},
                {"problems", problems},
                {"qualified", style.has_verdict ? Json(!findings.has_fault()) : Json()}};
  filter_strings(document, style);
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace tutti::cli
