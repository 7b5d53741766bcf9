// `tutti doctor`: its flags, and one report whatever happens.

#include <fcntl.h>
#include <sys/mman.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "lib/base/error.hpp"
#include "lib/base/owner.hpp"
#include "lib/options/variables.hpp"
#include "tools/doctor/anonymous.hpp"
#include "tools/tutti/commands.hpp"
#include "tools/tutti/doctor_report.hpp"
#include "tools/tutti/hosts.hpp"

namespace tutti::cli {
namespace {

using doctor::Findings;

struct DoctorFlags {
  int ranks = 4;
  bool json = false, qualify = false, anonymous = false;
  int seconds = 45;
  std::string nccl;
};

/// `hosts` are those that the findings may not know of.
void print(const Findings& findings, const DoctorFlags& flags, int ranks, std::vector<std::string> hosts) {
  if (findings.network) hosts.insert(hosts.begin(), findings.network->hosts.begin(), findings.network->hosts.end());
  if (findings.machine) hosts.push_back(findings.machine->host);
  doctor::Anonymiser anonymise{hosts};
  const ReportStyle style{ranks, flags.qualify,
                          [&](std::string_view text) { return flags.anonymous ? anonymise(text) : std::string{text}; }};
  fmt::print("{}", flags.json ? json_report(findings, style) : text_report(findings, style));
  std::fflush(stdout);
}

std::string host_of(const std::string& address) { return address.substr(0, address.rfind(':')); }

/// The settings may be what failed, so their hosts are taken as they stand.
int print_failure(const std::string& what, const DoctorFlags& flags) {
  std::vector<std::string> hosts;
  for (const char* const name : {"TUTTI_ADDRESS", "MASTER_ADDR"})
    if (const auto address = detail::Variable::find({name})) hosts.push_back(host_of(address->value));
  return print({.problems = {{true, what, ""}}}, flags, flags.ranks, hosts), 1;
}

int run_here(const DoctorFlags& flags) try {
  const Options options = Options::from_env();
  const int ranks = options.size > 1 ? options.size : flags.ranks;
  const auto progress = [&](const std::string& step) { fmt::print(stderr, "tutti[{}]: {}\n", options.rank, step); };
  const doctor::Plan plan{std::chrono::seconds{flags.seconds}, flags.nccl};
  const Findings findings =
      doctor::examine(options, ranks, progress, flags.qualify ? std::optional{plan} : std::nullopt);
  // Ranks that one launcher started here share a terminal, so the first speaks for them.
  if (!findings.network || !findings.network->shares_machine_with_lower_rank)
    print(findings, flags, ranks, {host_of(options.address)});
  if (findings.qualification && findings.qualification->has_left_nccl) std::_Exit(findings.has_fault());
  return findings.has_fault();
} catch (const std::exception& error) {
  return print_failure(error.what(), flags);
}

/// Rank 0 prints the document, unless it never starts or is ended first.
int run_for_json(const DoctorFlags& flags, const std::function<int()>& run_on_hosts) try {
  const detail::Fd copy{detail::or_fail(memfd_create("report", MFD_CLOEXEC), "make a file for the report")};
  int status = 0;
  {
    const detail::Fd original{detail::or_fail(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "use standard output")};
    const auto restore = [](const detail::Fd* file) { dup2(file->get(), STDOUT_FILENO); };
    const std::unique_ptr<const detail::Fd, decltype(restore)> redirection{&original};
    dup2(copy.get(), STDOUT_FILENO);
    status = run_on_hosts();
  }
  std::ifstream file{fmt::format("/proc/self/fd/{}", copy.get())};
  const std::string report{std::istreambuf_iterator{file}, {}};
  if (nlohmann::json::accept(report))
    fmt::print("{}", report);
  else
    print_failure(
        fmt::format("the job ended with status {} before rank 0 reported; standard error has the cause", status),
        flags);
  return status;
} catch (const std::exception& error) {
  return print_failure(error.what(), flags);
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
      ->check(CLI::Range(1, detail::kMaxRanks));
  CLI::Option* const qualify =
      command->add_flag("--qualify", flags->qualify, "Also test the cluster under load, time it, and give a verdict");
  command->add_option("--seconds", flags->seconds, "How long to test under load")
      ->capture_default_str()
      ->check(CLI::Range(1, 86'400))
      ->needs(qualify);
  command->add_option("--nccl", flags->nccl, "NCCL's library, if the loader does not find it")->needs(qualify);
  command->add_flag("--anonymous", flags->anonymous, "Leave addresses and host names out of the report");
  command->add_flag("--json", flags->json, "Print one JSON document instead of the report");
  offer_hosts(
      *command, status, [flags] { return run_here(*flags); },
      [flags](const std::function<int()>& run_on_hosts) {
        return flags->json ? run_for_json(*flags, run_on_hosts) : run_on_hosts();
      });
}

}  // namespace tutti::cli
