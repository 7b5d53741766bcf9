#pragma once

#include <CLI/App.hpp>
#include <optional>
#include <string>
#include <vector>

namespace tutti::cli {

/// Each adds a subcommand that leaves its exit status in `status`. `words` are what follow `--`.
void add_run(CLI::App& app, std::vector<std::string> words, int& status);
void add_bench(CLI::App& app, int& status);
void add_doctor(CLI::App& app, int& status);
void add_status(CLI::App& app);
void add_preload(CLI::App& app);
/// The far end of `run -H`, which the help does not show.
void add_agent(CLI::App& app, int& status);

/// The NCCL drop-in that was built or installed with this command. Throws Error if it is not there.
std::string find_drop_in();
/// Why LD_PRELOAD cannot name the library, if it cannot.
std::optional<std::string> obstacle_to_preload(const std::string& library);

}  // namespace tutti::cli
