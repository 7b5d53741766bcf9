#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <vector>

#include "lib/base/owner.hpp"

namespace tutti::cli {

/// Ranks as child processes, which take signals together as a shell's job does, and of which none is left behind.
///
/// Each rank leads a session, so that signals also reach what a wrapper script starts.
class Job {
 public:
  /// Each child calls `become(rank)`, which must not return.
  Job(int size, const std::function<void(int rank)>& become);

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

  sigset_t watched_{}, original_mask_{};
  detail::Fd watchers_end_, launchers_end_;  // of a pipe
  std::vector<pid_t> leaders_;
  std::map<pid_t, int> running_;  // their ranks
  int status_ = 0;
};

}  // namespace tutti::cli
