#pragma once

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

/// A mapping holds its file open too. This keeps from children the present mappings of files under `prefix`.
void keep_mappings_from_children(std::string_view prefix);

}  // namespace tutti::detail
