// `tutti preload`: says where the libraries are that put tutti under an unchanged program.

#include <CLI/CLI.hpp>
#include <filesystem>

#include "lib/base/error.hpp"
#include "tools/tutti/commands.hpp"

namespace tutti::cli {

std::string find_drop_in() {
  namespace fs = std::filesystem;
  const fs::path here = fs::canonical("/proc/self/exe").parent_path();
  const fs::path installed = (here / fs::path{TUTTI_DROP_IN_DIR}.lexically_relative(TUTTI_BINDIR)).lexically_normal();
  const fs::path built = (here / "../../lib/nccl").lexically_normal();
  const fs::path in_wheel = (here / "../lib/tutti").lexically_normal();
  for (const fs::path& folder : {installed, in_wheel, built}) {
    // A build for HIP has both names, and its programs ask for RCCL's.
    for (const char* name : {"librccl.so.1", "libnccl.so.2"})
      if (fs::exists(folder / name)) return folder / name;
  }
  detail::fail("the drop-in is not at {:?}; expected it to be installed", (installed / "libnccl.so.2").string());
}

std::optional<std::string> obstacle_to_preload(const std::string& library) {
  if (library.find_first_of(" :") == std::string::npos) return std::nullopt;
  return fmt::format("LD_PRELOAD cannot name {:?}; expected a path with no space or colon", library);
}

void add_preload(CLI::App& app) {
  CLI::App* preload = app.add_subcommand("preload", "Print a drop-in's path: LD_PRELOAD=$(tutti preload nccl) PROGRAM");
  preload->add_option("library")
      ->description("The library that it stands in for")
      ->required()
      ->check(CLI::IsMember({"nccl"}, CLI::ignore_case));
  preload->callback([] {
    const std::string library = find_drop_in();
    // The path still serves to mount or copy the file.
    if (const auto error_text = obstacle_to_preload(library)) fmt::print(stderr, "tutti: warning: {}\n", *error_text);
    fmt::print("{}\n", library);
  });
}

}  // namespace tutti::cli
