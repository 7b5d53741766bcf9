// `tutti preload`: says where the libraries are that put tutti under an unchanged program.

#include <CLI/CLI.hpp>
#include <filesystem>

#include "lib/base/error.hpp"
#include "tools/tutti/commands.hpp"

namespace tutti::cli {
namespace {

namespace fs = std::filesystem;

/// The first of `names` that was installed with this command, or built in that folder of lib/.
std::string find_library(std::string_view what, const char* source_folder, std::initializer_list<const char*> names) {
  const fs::path here = fs::canonical("/proc/self/exe").parent_path();
  const fs::path installed = (here / fs::path{TUTTI_DROP_IN_DIR}.lexically_relative(TUTTI_BINDIR)).lexically_normal();
  const fs::path built = (here / "../../lib" / source_folder).lexically_normal();
  const fs::path in_wheel = (here / "../lib/tutti").lexically_normal();
  for (const fs::path& folder : {installed, in_wheel, built})
    for (const char* name : names)
      if (fs::exists(folder / name)) return folder / name;
  detail::fail("{} is not at {:?}; expected it to be installed", what, (installed / *std::rbegin(names)).string());
}

}  // namespace

// A build for HIP has both names, and its programs ask for RCCL's.
std::string find_drop_in() { return find_library("the drop-in", "nccl", {"librccl.so.1", "libnccl.so.2"}); }

std::optional<std::string> obstacle_to_preload(const std::string& library) {
  if (library.find_first_of(" :") == std::string::npos) return std::nullopt;
  return fmt::format("LD_PRELOAD cannot name {:?}; expected a path with no space or colon", library);
}

void add_preload(CLI::App& app) {
  CLI::App* preload = app.add_subcommand("preload", "Print a library's path: LD_PRELOAD=$(tutti preload nccl) PROGRAM");
  const CLI::Option* const kind = preload->add_option("library")
                                      ->description("nccl for callers of NCCL or RCCL; ggml for llama.cpp's RPC server")
                                      ->required()
                                      ->transform(CLI::IsMember({"nccl", "ggml"}, CLI::ignore_case));
  preload->callback([kind] {
    const std::string library = kind->as<std::string>() == "nccl"
                                    ? find_drop_in()
                                    : find_library("the ggml shim", "ggml", {"libtutti-ggml.so"});
    // The path still serves to mount or copy the file.
    if (const auto error_text = obstacle_to_preload(library)) fmt::print(stderr, "tutti: warning: {}\n", *error_text);
    fmt::print("{}\n", library);
  });
}

}  // namespace tutti::cli
