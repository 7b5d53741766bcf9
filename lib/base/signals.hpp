#pragma once

#include <csignal>
#include <memory>

namespace tutti::detail {

/// Runs `start` so that any thread it starts has all signals blocked: the engine's handlers must run on its own
/// threads.
template <class Start>
auto without_signals(Start start) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const auto unblock = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<const sigset_t, decltype(unblock)> at_exit{&before};
  return start();
}

}  // namespace tutti::detail
