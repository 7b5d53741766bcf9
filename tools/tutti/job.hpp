#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lib/base/owner.hpp"

namespace tutti::cli {

struct Pipe {
  Pipe();

  detail::Fd out, in;
};

/// A shell's exit status for what `waitpid` reports.
int status_of(int how);

/// Ranks as child processes, which take signals together as a shell's job does, and of which none is left behind.
///
/// Each rank leads a session, so that signals also reach what a wrapper script starts.
class Job {
 public:
  /// Each child calls `become(rank)`, which must not return. A failure is reported by the rank's name, if it has one.
  /// Ctrl-Z sends the ranks `stop_signal`.
  Job(std::vector<std::string> names, int stop_signal, const std::function<void(int rank)>& become);

  /// Those that a job passes on. What nohup or a shell has had this process ignore, the ranks ignore too.
  static sigset_t signals();
  pid_t leader(int rank) const { return leaders_[rank]; }

  /// The status of the first rank that failed, or 0.
  int wait();

 private:
  void start_watcher() const;
  void dismiss_watchers() const;
  void pass_on(int signal);
  void stop_with(int signal) const;
  void reap();
  bool is_running() const;
  void signal_all(int signal) const;

  std::vector<std::string> names_;
  int stop_signal_;
  sigset_t watched_ = signals(), original_mask_{};
  Pipe to_watchers_;
  std::vector<pid_t> leaders_;
  std::map<pid_t, int> running_;  // their ranks
  int status_ = 0;
};

}  // namespace tutti::cli
