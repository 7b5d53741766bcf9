#include "tools/doctor/findings.hpp"

#include <algorithm>
#include <iterator>

#include "lib/base/ranks.hpp"
#include "lib/bootstrap/agreement.hpp"
#include "lib/topology/routes.hpp"
#include "tools/doctor/diagnosis.hpp"
#include "tools/doctor/machine.hpp"
#include "tools/doctor/path_benchmark.hpp"
#include "tools/doctor/qualify.hpp"

namespace tutti::doctor {
namespace {

using namespace detail;

Problems of_all_ranks(Bootstrap& bootstrap, const Problems& own) {
  struct Packed {
    bool fault;
    FixedText<512> what, cure;
  };
  const auto lists = bootstrap.run_on_all_lists([&] {
    std::vector<Packed> packed;
    for (const auto& [fault, what, cure] : own)
      packed.push_back(
          {fault, FixedText<512>{fmt::format("rank {}: {}", bootstrap.rank(), what)}, FixedText<512>{cure}});
    return packed;
  });
  Problems all;
  for (const auto& list : lists)
    for (const auto& [fault, what, cure] : list)
      all.push_back({fault, std::string{what.view()}, std::string{cure.view()}});
  return all;
}

/// A wrong map is a problem to report, beside the cabling as it is.
Connections connect(Bootstrap& bootstrap, Options options, const Log& log, Problems& problems) {
  const std::vector given =
      bootstrap.run_on_all([&] { return !options.peer_hca_map.empty() || !options.peer_hca_maps.empty(); });
  if (std::ranges::count(given, true) != 0) {
    try {
      return connect_nodes(bootstrap, options, log);
    } catch (const Error& error) {
      problems.push_back({true, error.what(), ""});
    }
  }
  options.peer_hca_map = options.peer_hca_maps = "";
  return connect_nodes(bootstrap, options, log);
}

void examine_network(Bootstrap& bootstrap, const Options& options, Findings& findings, const Progress& progress) {
  const Log log{options.rank, options.log};
  progress("trying the cables");
  const Connections connections = connect(bootstrap, options, log, findings.problems);
  const auto& [hosts, nodes, cabling] = connections.topology;
  const Network& network = findings.network.emplace(Network{
      hosts, nodes, cabling, Routes{nodes, cabling.paths}.summary(), measure_paths(bootstrap, connections, progress),
      (connections.same_machine & ranks_below(options.rank)) != 0});
  for (const std::string& cable : connections.bad_cables) findings.problems.push_back({true, cable, ""});
  std::ranges::move(diagnose(network, options), std::back_inserter(findings.problems));
}

void examine_together(Options options, const std::optional<Plan>& plan, Findings& findings, const Progress& progress) {
  progress(fmt::format("waiting for all {} ranks at {}", options.size, options.address));
  Bootstrap bootstrap{options, Log{options.rank, options.log}};
  findings.problems = of_all_ranks(bootstrap, findings.problems);
  require_agreement(bootstrap, options);
  if (std::ranges::count(bootstrap.run_on_all([&] { return plan.has_value(); }), !plan) != 0)
    fail("only some ranks were given --qualify; expected all or none");

  if (options.log == LogLevel::warn) options.log = LogLevel::error;  // warnings would only repeat the findings
  examine_network(bootstrap, options, findings, progress);
  if (plan) qualify(bootstrap, options, *plan, findings, progress);
}

}  // namespace

bool Findings::has_fault() const { return std::ranges::any_of(problems, &Problem::fault); }

Findings examine(const Options& options, int ranks, const Progress& progress, const std::optional<Plan>& plan) {
  Findings findings;
  progress("checking this machine");
  findings.machine = examine_machine(options, ranks, findings.problems);
  try {
    if (options.size > 1) examine_together(options, plan, findings, progress);
    if (options.size == 1 && plan)
      fail("--qualify tests a cluster, but this is the only rank. Name the machines with -H");
  } catch (const Error& error) {
    if (std::ranges::count(findings.problems, error.what(), &Problem::what) == 0)
      findings.problems.push_back({true, error.what(), ""});
  }
  return findings;
}

}  // namespace tutti::doctor
