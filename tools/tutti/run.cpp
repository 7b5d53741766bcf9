// `tutti run`: starts ranks on this machine, and leaves none behind.

#include <sys/prctl.h>
#include <sys/wait.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <map>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/bootstrap/secret.hpp"
#include "tools/harness/threads.hpp"
#include "tools/tutti/commands.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::cli {
namespace {

using namespace std::chrono_literals;

/// After one rank fails the others get this long to say why, and as long again to obey SIGTERM.
constexpr auto kGrace = 3s;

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

class Job {
 public:
  Job(int size, std::vector<std::string> command) : size_(size), command_(std::move(command)) {
    sigemptyset(&watched_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&watched_, signal);
    sigprocmask(SIG_BLOCK, &watched_, &original_mask_);
    std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, exit statuses would be lost
    for (int rank = 0; rank < size; ++rank) {
      const pid_t pid = detail::or_fail(fork(), "start a rank");
      if (pid == 0) become(rank);
      running_[pid] = rank;
    }
  }

  /// The status of the first rank that failed, or 0.
  int wait() {
    detail::Time escalate_at = detail::Time::max();
    for (int next_signal = SIGTERM; reap(), !running_.empty();) {
      if (status_ != 0 && escalate_at == detail::Time::max()) escalate_at = detail::Clock::now() + kGrace;
      if (detail::Clock::now() >= escalate_at) {
        signal_all(std::exchange(next_signal, SIGKILL));
        escalate_at += kGrace;
      }
      const timespec tick{0, 100'000'000};
      if (const int signal = sigtimedwait(&watched_, nullptr, &tick); signal > 0 && signal != SIGCHLD) {
        signal_all(signal);
        if (status_ == 0) status_ = 128 + signal;
      }
    }
    return status_;
  }

 private:
  [[noreturn]] void become(int rank) {
    setsid();  // so that signals reach what a wrapper script starts
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
    const auto set = [](const char* name, int value) { setenv(name, std::to_string(value).c_str(), 1); };
    for (const char* name : {"TUTTI_RANK", "TUTTI_SIZE", "TUTTI_ADDRESS"}) unsetenv(name);
    for (const char* name : {"RANK", "LOCAL_RANK"}) set(name, rank);
    for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"}) set(name, size_);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    set("MASTER_PORT", torch_port_.port());
    set("TUTTI_PORT", tutti_port_.port());

    std::vector<char*> arguments;
    arguments.reserve(command_.size() + 1);
    for (std::string& argument : command_) arguments.push_back(argument.data());
    arguments.push_back(nullptr);
    execvp(arguments[0], arguments.data());
    fmt::print(stderr, "tutti run: cannot start {:?}: {}\n", command_[0], detail::errno_text());
    std::_Exit(127);
  }

  void reap() {
    int how = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &how, WNOHANG)) > 0; running_.erase(pid)) {
      if (how == 0 || status_ != 0 || !running_.contains(pid)) continue;
      status_ = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
      fmt::print(stderr, "tutti run: rank {} {} {}\n", running_[pid],
                 WIFEXITED(how) ? "exited with status" : "was killed by signal", status_ - (WIFEXITED(how) ? 0 : 128));
    }
  }

  void signal_all(int signal) const {
    for (const auto& [pid, rank] : running_)
      if (kill(-pid, signal) != 0) kill(pid, signal);
  }

  int size_;
  std::vector<std::string> command_;
  harness::ReservedPort torch_port_, tutti_port_;
  sigset_t watched_{}, original_mask_{};
  std::map<pid_t, int> running_;
  int status_ = 0;
};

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
    status = Job{*size, command}.wait();
  });
}

}  // namespace tutti::cli
