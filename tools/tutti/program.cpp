#include "tools/tutti/program.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/bootstrap/secret.hpp"
#include "tools/tutti/commands.hpp"

namespace tutti::cli {

void Program::set_place(const Place& place) {
  for (const auto& [name, value] : {std::pair{"RANK", place.rank},
                                    {"WORLD_SIZE", place.size},
                                    {"LOCAL_RANK", place.local_rank},
                                    {"LOCAL_WORLD_SIZE", place.local_size},
                                    {"MASTER_PORT", place.torch_port},
                                    {"TUTTI_PORT", place.tutti_port}})
    variables[name] = std::to_string(value);
  variables["MASTER_ADDR"] = place.master;
}

void Program::preload_drop_in() {
  const std::string library = find_drop_in();
  if (const auto error_text = obstacle_to_preload(library)) throw Error(*error_text);
  prepend("LD_PRELOAD", library);
}

std::string Program::value_of(const std::string& name) const {
  if (variables.contains(name)) return variables.at(name);
  const char* const inherited = std::getenv(name.c_str());
  return inherited ? inherited : "";
}

void Program::prepend(const std::string& name, const std::string& item) {
  const std::string others = value_of(name);
  variables[name] = others.empty() ? item : item + ':' + others;
}

void Program::exec() const {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  for (const char* name : {"TUTTI_RANK", "TUTTI_SIZE", "TUTTI_ADDRESS"}) unsetenv(name);  // they would come first
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  fmt::print(stderr, "tutti run: cannot start {:?}: {}\n", command[0], detail::errno_text());
  std::_Exit(127);
}

void ensure_token() {
  const char* given = std::getenv("TUTTI_TOKEN");
  if (given && !detail::trimmed(given).empty()) return;
  const std::string token = fmt::format("{:02x}", fmt::join(detail::fresh_nonce(), ""));
  detail::or_fail(setenv("TUTTI_TOKEN", token.c_str(), 1), "set TUTTI_TOKEN");
}

}  // namespace tutti::cli
