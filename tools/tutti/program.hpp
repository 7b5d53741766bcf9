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

  /// Replaces this process, or ends it with status 127.
  [[noreturn]] void exec() const;

  std::vector<std::string> command;
  std::map<std::string, std::string> variables{};
};

/// Gives this process a TUTTI_TOKEN, unless it has one. Other users can reach a job's ports, but not its environment.
void ensure_token();

/// Puts the drop-in ahead of NCCL and of RCCL, for this process's children.
void preload_drop_in();

}  // namespace tutti::cli
