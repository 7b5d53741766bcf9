// Jobs on several machines. The launcher has a session with an agent on each host. It sends that an order, which is
// CBOR so that any bytes stay as they are, and then a byte for each signal, or 0 as a heartbeat. The agent runs the
// rank as a job of one.

#include <fcntl.h>
#include <poll.h>
#include <sys/utsname.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "lib/base/error.hpp"
#include "lib/base/number.hpp"
#include "lib/base/text.hpp"
#include "tools/tutti/commands.hpp"
#include "tools/tutti/hosts.hpp"
#include "tools/tutti/job.hpp"
#include "tools/tutti/ssh.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::cli {
namespace {

using detail::fail;
using Json = nlohmann::ordered_json;

bool is_loopback(const std::string& name) { return name == "localhost" || name == "127.0.0.1" || name == "::1"; }

/// The name by which the other hosts are to find the first.
std::string master_of(const std::vector<std::string>& hosts) {
  std::string name = hostname_of(hosts[0]);
  if (!is_loopback(name) || std::ranges::count(hosts, hosts[0]) == std::ssize(hosts)) return name;
  name = hosts[0].substr(hosts[0].find('@') + 1);  // it may be behind a forwarded port
  utsname system{};
  uname(&system);
  return is_loopback(name) ? system.nodename : name;
}

/// All but the ranks. What the user has set stays, since a firewall may let only that through.
Program::Place common_place(const HostsJob& job) {
  const auto given = [&](const char* name) { return std::string{detail::trimmed(job.program.value_of(name))}; };
  const auto port = [&](const char* name, int otherwise) {
    const int number = given(name).empty() ? otherwise : detail::parse_number<std::uint16_t>(given(name)).value_or(0);
    if (number == 0) fail("{} is {:?}; expected a port from 1 to 65535", name, given(name));
    return number;
  };
  // Ports cannot be reserved from here, so they lie below those that the system hands out.
  std::random_device random;
  const int torch_port = port("MASTER_PORT", 2 * std::uniform_int_distribution{10'000, 14'000}(random));
  const std::string master = given("MASTER_ADDR").empty() ? master_of(job.hosts) : given("MASTER_ADDR");
  return {0, static_cast<int>(job.hosts.size()), 0, 0, master, torch_port, port("TUTTI_PORT", torch_port + 1)};
}

/// The folder of programs of the Python environment that is active here, or nothing.
std::string python_folder(const Program& program) {
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    if (const std::string root = program.value_of(name); !root.empty()) return root + "/bin";
  return {};
}

void add_settings(Program& program) {
  program.variables.emplace("PYTHONUNBUFFERED", "1");  // its output is a pipe
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); text.starts_with("TUTTI_") || text.starts_with("NCCL_"))
      program.variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
}

int serve_order() {
  std::setvbuf(stdin, nullptr, _IONBF, 0);  // a thread that waits in it would hold up the exit
  const Json order = Json::from_cbor(stdin, false);
  if (order.at("version") != TUTTI_VERSION)
    fail("this host has tutti {}, and the launcher {}", TUTTI_VERSION, order.at("version").get<std::string>());
  Program program{order.at("command"), order.at("variables")};
  std::error_code absent;
  std::filesystem::current_path(order.at("folder").get<std::string>(), absent);  // or else the home folder serves
  if (order.at("nccl")) program.preload_drop_in();
  if (const std::string python = order.at("python"); !python.empty()) program.prepend("PATH", python);

  Job job{{""}, SIGSTOP, [&](int) {
            dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
            program.exec();
          }};
  std::thread{[group = job.leader(0)] {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    for (char signal = 0; poll(&input, 1, kSilentSeconds * 1000) != 0 && read(input.fd, &signal, 1) == 1;) {
      const bool is_job_control = signal == SIGTSTP || signal == SIGCONT;
      is_job_control ? kill(-group, signal == SIGTSTP ? SIGSTOP : SIGCONT) : kill(getpid(), signal);
    }
    kill(getpid(), SIGTERM);  // the launcher has gone
  }}.detach();
  const int status = job.wait();
  for (std::FILE* const stream : {stdout, stderr})
    fmt::print(stream, "{}{}\n", kEndOfRank, status), std::fflush(stream);
  return status;
}

}  // namespace

std::vector<std::string> parse_hosts(const std::string& list) {
  const std::vector names = detail::split(list, ",; \t\r\n");
  if (names.empty() || std::ssize(names) > detail::kMaxRanks)
    fail("-H names {} hosts; expected 1 to {}, as in -H spark0,spark1", names.size(), detail::kMaxRanks);
  for (const std::string_view name : names)
    if (name.starts_with('-') || std::ranges::count(name, ':') == 1)
      fail("-H has {:?}; expected [USER@]HOST, once for each rank. A port goes in ~/.ssh/config", name);
  return {names.begin(), names.end()};
}

int run_on_hosts(const HostsJob& job) {
  ensure_token();
  Program program = job.program;
  add_settings(program);
  Program::Place place = common_place(job);
  std::error_code gone;
  const std::string folder = std::filesystem::current_path(gone);

  std::vector<std::string> names;
  names.reserve(job.hosts.size());
  for (const std::string& host : job.hosts) names.push_back(fmt::format("rank {} on {}", names.size(), host));
  const auto become = [&](int rank) {
    const auto local_below = [&](int end) {
      return static_cast<int>(std::ranges::count(std::span{job.hosts}.first(end), job.hosts[rank]));
    };
    place.rank = rank, place.local_rank = local_below(rank), place.local_size = local_below(place.size);
    program.set_place(place);
    const Json order{{"version", TUTTI_VERSION}, {"command", program.command},       {"variables", program.variables},
                     {"folder", folder},         {"python", python_folder(program)}, {"nccl", job.serves_nccl}};
    const std::string mark = fmt::format("[{}] ", rank);
    SshSession session{job.hosts[rank], {job.has_one_report ? "" : mark, mark, job.has_one_report && rank != 0}};
    std::_Exit(session.run(Json::to_cbor(order)));
  };
  return Job{names, SIGTSTP, become}.wait();
}

void offer_hosts(CLI::App& command, int& status, std::function<int()> run_here,
                 std::function<int(const std::function<int()>&)> launch) {
  const CLI::Option* const hosts = command.add_option("-H,--hosts", "Run on these machines over ssh, a rank on each")
                                       ->expected(1)
                                       ->type_name("HOST,...");
  command.callback([&command, &status, hosts, run_here = std::move(run_here), launch = std::move(launch)] {
    if (!*hosts) return void(status = run_here());
    Program program{{"/proc/self/exe", command.get_name()}};
    for (const CLI::Option* option : command.get_options())
      if (*option && option != hosts) program.command.push_back(option->get_name() + '=' + option->results().back());
    status = launch([&] {
      return run_on_hosts({.hosts = parse_hosts(hosts->as<std::string>()), .program = program, .has_one_report = true});
    });
  });
}

void add_agent(CLI::App& app, int& status) {
  app.add_subcommand("agent")->group("")->callback([&status] { status = serve_order(); });
}

}  // namespace tutti::cli
