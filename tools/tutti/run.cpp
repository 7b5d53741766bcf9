// `tutti run`: starts ranks on this machine.

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/bootstrap/secret.hpp"
#include "tools/harness/threads.hpp"
#include "tools/tutti/commands.hpp"
#include "tools/tutti/job.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::cli {
namespace {

/// Other users of this machine can reach the job's ports, but cannot read its environment.
void ensure_token() {
  const char* given = std::getenv("TUTTI_TOKEN");
  if (given && !detail::trimmed(given).empty()) return;
  std::string token;
  for (const std::byte byte : detail::fresh_nonce()) token += fmt::format("{:02x}", std::to_integer<int>(byte));
  detail::or_fail(setenv("TUTTI_TOKEN", token.c_str(), 1), "set TUTTI_TOKEN");
}

/// Puts the drop-in ahead of NCCL, and of RCCL.
void preload_drop_in(int ranks) {
  const std::string library = find_drop_in();
  if (const auto error_text = obstacle_to_preload(library)) throw Error(*error_text);
  const char* others = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", fmt::format("{}{}{}", library, others ? ":" : "", others ? others : "").c_str(), 1);
  // All ranks are here, so none need listen to the network. A lone program may be a launcher of its own.
  if (ranks > 1 && !std::getenv("NCCL_SOCKET_IFNAME")) setenv("TUTTI_SOCKET_IFNAME", "lo", 0);
}

/// Free ones, which the ranks may bind.
struct Ports {
  harness::ReservedPort torch, tutti;
};

[[noreturn]] void become(int rank, int size, const Ports& ports, std::vector<std::string> command) {
  const auto set = [](const char* name, int value) { setenv(name, std::to_string(value).c_str(), 1); };
  for (const char* name : {"TUTTI_RANK", "TUTTI_SIZE", "TUTTI_ADDRESS"}) unsetenv(name);
  for (const char* name : {"RANK", "LOCAL_RANK"}) set(name, rank);
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"}) set(name, size);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  set("MASTER_PORT", ports.torch.port());
  set("TUTTI_PORT", ports.tutti.port());

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  fmt::print(stderr, "tutti run: cannot start {:?}: {}\n", command[0], detail::errno_text());
  std::_Exit(127);
}

}  // namespace

void add_run(CLI::App& app, std::vector<std::string> command, int& status) {
  const auto size = std::make_shared<int>();
  CLI::App* run = app.add_subcommand("run", "Start ranks on this machine: tutti run -n 4 -- PROGRAM [ARGUMENT]...");
  run->add_option("-n,--ranks", *size, "How many ranks")->required()->check(CLI::Range(1, detail::kMaxRanks));
  const CLI::Option* nccl = run->add_flag("--nccl")->description("Serve the program's calls of NCCL or RCCL");
  run->prefix_command();
  run->callback([run, size, nccl, command = std::move(command), &status] {
    if (run->remaining_size() != 0 || command.empty())
      detail::fail("expected the program after --, as in: tutti run -n {} -- PROGRAM [ARGUMENT]...", *size);
    ensure_token();
    if (*nccl) preload_drop_in(*size);
    const Ports ports;
    status = Job{*size, [&](int rank) { become(rank, *size, ports, command); }}.wait();
  });
}

}  // namespace tutti::cli
