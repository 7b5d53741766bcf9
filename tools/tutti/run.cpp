// `tutti run`: starts ranks on this machine, or on several.

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "lib/base/error.hpp"
#include "tools/harness/threads.hpp"
#include "tools/tutti/commands.hpp"
#include "tools/tutti/hosts.hpp"
#include "tools/tutti/job.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::cli {
namespace {

using detail::fail;

struct RunFlags {
  int ranks = 0;
  std::optional<std::string> hosts;
  std::vector<std::string> exports;
  bool nccl = false;
};

void export_variable(Program& program, const std::string& given) {
  const std::size_t equals = given.find('=');
  const std::string name = given.substr(0, equals);
  const char* const value = equals == std::string::npos ? std::getenv(name.c_str()) : &given[equals + 1];
  if (name.empty() || !value) fail("-x is {:?}; expected NAME=VALUE, or the name of a variable that is set", given);
  program.variables[name] = value;
}

int run_here(Program program, int size, bool serves_nccl) {
  ensure_token();
  if (serves_nccl) program.preload_drop_in();
  // All ranks are here, so none need listen to the network. A lone program may be a launcher of its own.
  if (serves_nccl && size > 1 && program.value_of("NCCL_SOCKET_IFNAME").empty()) setenv("TUTTI_SOCKET_IFNAME", "lo", 0);
  const harness::ReservedPort torch_port;
  const harness::ReservedPort tutti_port;
  std::vector<std::string> names(static_cast<std::size_t>(size));
  for (int rank = 0; rank < size; ++rank) names[rank] = fmt::format("rank {}", rank);
  const auto become = [&](int rank) {
    program.set_place({rank, size, rank, size, "127.0.0.1", torch_port.port(), tutti_port.port()});
    program.exec();
  };
  return Job{names, SIGSTOP, become}.wait();
}

int run(const RunFlags& flags, Program program) {
  for (const std::string& given : flags.exports) export_variable(program, given);
  if (!flags.hosts && flags.ranks == 0) fail("expected -n with a number of ranks, or -H with their hosts");
  if (!flags.hosts) return run_here(std::move(program), flags.ranks, flags.nccl);
  const std::vector hosts = parse_hosts(*flags.hosts);
  if (flags.ranks != 0 && flags.ranks != std::ssize(hosts))
    fail("-n is {}, but -H names {} hosts; expected a host for each rank", flags.ranks, hosts.size());
  return run_on_hosts({hosts, std::move(program), flags.nccl});
}

}  // namespace

void add_run(CLI::App& app, std::vector<std::string> words, int& status) {
  const auto flags = std::make_shared<RunFlags>();
  CLI::App* command = app.add_subcommand("run", "Start ranks: tutti run -n 4 -- PROGRAM [ARGUMENT]...");
  command->add_option("-n,--ranks", flags->ranks, "How many ranks, on this machine")
      ->check(CLI::Range(1, detail::kMaxRanks));
  command->add_option("-H,--hosts", flags->hosts, "Start them over ssh, one on each")->type_name("HOST,...");
  command->add_option("-x,--export", flags->exports, "Give the ranks a variable. Those of tutti and NCCL need none")
      ->type_name("NAME[=VALUE]")
      ->allow_extra_args(false);
  command->add_flag("--nccl", flags->nccl, "Serve the program's calls of NCCL or RCCL");
  command->prefix_command();
  command->callback([command, flags, words = std::move(words), &status] {
    if (command->remaining_size() != 0 || words.empty())
      fail("expected the program after --, as in: tutti run -n 2 -- PROGRAM [ARGUMENT]...");
    status = run(*flags, {words});
  });
}

}  // namespace tutti::cli
