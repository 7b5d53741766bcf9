#pragma once

#include <atomic>
#include <memory>
#include <string_view>

namespace tutti::detail {

/// While it lives, a forked child does not get the descriptor. Peers learn of this process's death when its sockets and
/// queue pairs close, which a child that never execs, such as a data loader, would otherwise put off.
class CloseOnFork {
 public:
  explicit CloseOnFork(int fd);
  ~CloseOnFork();
  CloseOnFork(const CloseOnFork&) = delete;
  CloseOnFork& operator=(const CloseOnFork&) = delete;

 private:
  int fd_;
};

/// Differs between a process and the children that it forks, which inherit its objects but not its threads.
unsigned fork_generation();

/// This process's one T, which is never destroyed. A forked child gets a new one.
template <class T>
T& of_this_process() {
  struct PerProcess {
    unsigned generation = fork_generation();
    T value;
  };
  static std::atomic<PerProcess*> current = nullptr;
  PerProcess* seen = current;
  if (seen && seen->generation == fork_generation()) return seen->value;
  auto fresh = std::make_unique<PerProcess>();
  return (current.compare_exchange_strong(seen, fresh.get()) ? fresh.release() : seen)->value;
}

/// A mapping holds its file open too. This keeps from children the present mappings of files under `prefix`.
void keep_mappings_from_children(std::string_view prefix);

}  // namespace tutti::detail
