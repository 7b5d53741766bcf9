#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdio>
#include <exception>

#include "tools/tutti/commands.hpp"

int main(int argc, char** argv) try {
  CLI::App app{"Low-latency GPU collectives for a few small machines.", "tutti"};
  app.set_version_flag("--version", "tutti " TUTTI_VERSION);
  app.require_subcommand(1);
  int status = 0;
  // CLI11 never sees the user's command: it would take an argument such as "[a,b]" apart.
  char** const end = argv + argc;
  char** const dashes = std::find(argv, end, std::string_view{"--"});
  tutti::cli::add_run(app, {dashes + (dashes != end), end}, status);
  tutti::cli::add_bench(app, status);
  tutti::cli::add_doctor(app, status);
  tutti::cli::add_status(app);
  tutti::cli::add_preload(app);
  tutti::cli::add_agent(app, status);
  CLI11_PARSE(app, static_cast<int>(dashes - argv), argv);
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti: %s\n", error.what());  // NOLINT(modernize-use-std-print): it must not throw
  return 1;
}
