#pragma once

#include <csignal>
#include <memory>
#include <system_error>

#include "lib/base/error.hpp"

namespace tutti::detail {

/// Runs `start`, which starts a thread. That has all signals blocked: the engine's handlers must run on its own
/// threads.
template <class Start>
auto starting_thread(Start start) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const auto unblock = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<const sigset_t, decltype(unblock)> at_exit{&before};
  try {
    return start();
  } catch (const std::system_error& error) {
    throw OutOfResources{fmt::format(
        "cannot start a thread: {}. The limit on threads is reached (`ulimit -u`; Docker: --pids-limit), or no memory "
        "is left for its stack (`ulimit -s`, `ulimit -v`)",
        error.code().message())};
  }
}

}  // namespace tutti::detail
