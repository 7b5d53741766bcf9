#include "tools/tutti/job.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/base/standard_streams.hpp"

namespace tutti::cli {
namespace {

using namespace std::chrono_literals;

/// After one rank fails the others get this long to say why, and as long again to obey SIGTERM.
constexpr auto kGrace = 3s;
constexpr timespec kTick{0, 100'000'000};

constexpr std::array kEnding{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
constexpr std::array kStopping{SIGTSTP, SIGTTIN};
constexpr std::array kOthers{SIGUSR1, SIGUSR2, SIGWINCH};

bool is_ignored(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  detail::reserve_standard_streams();
  detail::or_fail(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  out = detail::Fd{ends[0]}, in = detail::Fd{ends[1]};
}

int status_of(int how) { return WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how); }

sigset_t Job::signals() {
  sigset_t set;
  sigemptyset(&set);
  const auto add = [&](const auto& signals) {
    for (const int signal : signals)
      if (!is_ignored(signal)) sigaddset(&set, signal);
  };
  return add(kEnding), add(kOthers), add(kStopping), set;
}

Job::Job(std::vector<std::string> names, int stop_signal, const std::function<void(int rank)>& become)
    : names_(std::move(names)), stop_signal_(stop_signal) {
  sigaddset(&watched_, SIGCHLD);
  sigprocmask(SIG_BLOCK, &watched_, &original_mask_);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, exit statuses would be lost
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  for (int rank = 0; rank < std::ssize(names_); ++rank) {
    const pid_t pid = detail::or_fail(fork(), "start a rank");
    if (pid == 0) {
      setsid(), start_watcher();
      to_watchers_.in = {};
      prctl(PR_SET_PDEATHSIG, SIGKILL);  // the watcher may be killed with the launcher
      sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
      become(rank);
    }
    running_[leaders_.emplace_back(pid)] = rank;
  }
}

/// A process that kills this rank's group if the launcher goes without a word. It is in the rank's session, which keeps
/// the system from giving the group's number to another, but neither in its group nor its child.
void Job::start_watcher() const {
  const pid_t group = getpid();
  if (const pid_t parent = fork(); parent != 0) return void(waitpid(parent, nullptr, 0));
  if (setpgid(0, 0) == 0 && fork() == 0) {
    prctl(PR_SET_NAME, "tutti-watcher");
    for (const int file : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, to_watchers_.in.get()}) close(file);
    if (char word = 0; read(to_watchers_.out.get(), &word, 1) != 1) kill(-group, SIGKILL);
  }
  std::_Exit(0);
}

int Job::wait() {
  detail::Time escalate_at = detail::Time::max();
  for (int next_signal = SIGTERM; reap(), is_running();) {
    if (status_ != 0 && escalate_at == detail::Time::max()) escalate_at = detail::Clock::now() + kGrace;
    if (detail::Clock::now() >= escalate_at) {
      signal_all(std::exchange(next_signal, SIGKILL)), signal_all(SIGCONT);
      escalate_at = detail::Clock::now() + kGrace;
    }
    if (const int signal = sigtimedwait(&watched_, nullptr, &kTick); signal > 0 && signal != SIGCHLD) pass_on(signal);
  }
  dismiss_watchers();
  return status_;
}

/// What ranks that succeeded have started may go on: it may be writing their logs.
void Job::dismiss_watchers() const {
  const std::vector<char> words(leaders_.size());
  detail::or_fail(write(to_watchers_.in.get(), words.data(), words.size()), "dismiss the watchers");
  // A container's first process may reap nobody.
  for (std::size_t left = words.size(); left != 0 && sigtimedwait(&watched_, nullptr, &kTick) > 0;)
    while (left != 0 && waitpid(-1, nullptr, WNOHANG) > 0) --left;
}

void Job::pass_on(int signal) {
  if (std::ranges::count(kStopping, signal) != 0) return stop_with(signal);
  signal_all(signal);
  if (status_ == 0 && std::ranges::count(kEnding, signal) != 0) status_ = 128 + signal;
}

/// Returns once this process is continued. A group with no terminal of its own would ignore the signal itself.
void Job::stop_with(int signal) const {
  sigset_t just_it;
  sigemptyset(&just_it), sigaddset(&just_it, signal);
  signal_all(stop_signal_);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &just_it, nullptr), sigprocmask(SIG_BLOCK, &just_it, nullptr);
  signal_all(SIGCONT);
}

void Job::reap() {
  int how = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &how, WNOHANG)) > 0; running_.erase(pid)) {
    if (how == 0 || status_ != 0 || !running_.contains(pid)) continue;
    status_ = status_of(how);
    if (names_[running_[pid]].empty()) continue;
    fmt::print(stderr, "tutti run: {} {} {}\n", names_[running_[pid]],
               WIFEXITED(how) ? "exited with status" : "was killed by signal", status_ - (WIFEXITED(how) ? 0 : 128));
  }
}

/// A job that has failed lasts until all that its ranks have started has ended.
bool Job::is_running() const {
  const auto has_members = [](pid_t group) { return kill(-group, 0) == 0; };
  return !running_.empty() || (status_ != 0 && std::ranges::any_of(leaders_, has_members));
}

void Job::signal_all(int signal) const {
  for (const pid_t leader : leaders_)
    if (kill(-leader, signal) != 0 && running_.contains(leader)) kill(leader, signal);
}

}  // namespace tutti::cli
