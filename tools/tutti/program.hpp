#pragma once

#include <map>
#include <string>
#include <vector>

namespace tutti::cli {

/// What one rank runs.
struct Program {
  struct Place {
    int rank, size, local_rank, local_size;
    std::string master;
    int torch_port, tutti_port;
  };
  /// In torchrun's variables.
  void set_place(const Place& place);

  /// Puts the drop-in ahead of NCCL and of RCCL.
  void preload_drop_in();
  /// What it would get if it ran here. Empty if nothing.
  std::string value_of(const std::string& name) const;
  /// Puts an item first in a list such as PATH.
  void prepend(const std::string& name, const std::string& item);

  /// Replaces this process, or ends it with status 127.
  [[noreturn]] void exec() const;

  std::vector<std::string> command;
  std::map<std::string, std::string> variables{};
};

/// Gives this process a TUTTI_TOKEN, unless it has one. Other users can reach a job's ports, but not its environment.
void ensure_token();

}  // namespace tutti::cli
