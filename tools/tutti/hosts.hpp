#pragma once

#include <CLI/App.hpp>
#include <functional>
#include <string>
#include <vector>

#include "tools/tutti/program.hpp"

namespace tutti::cli {

/// The value of -H. Throws Error if it is malformed.
std::vector<std::string> parse_hosts(const std::string& list);

struct HostsJob {
  std::vector<std::string> hosts;  // by rank
  Program program;
  bool serves_nccl = false;
  bool has_one_report = false;  // only rank 0's output is shown, and it is not marked
};

/// Starts the ranks over ssh, with this process's settings, and returns the job's status.
int run_on_hosts(const HostsJob& job);

/// Gives a subcommand -H, with which it runs itself on those hosts, and has it call `run_here` otherwise.
/// `launch` gets the function that runs the job on the hosts, and is to call it.
void offer_hosts(
    CLI::App& command, int& status, std::function<int()> run_here,
    std::function<int(const std::function<int()>&)> launch = [](const auto& run) { return run(); });

}  // namespace tutti::cli
