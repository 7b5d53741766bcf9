#include "lib/options/variables.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>

#include "lib/base/standard_streams.hpp"
#include "lib/base/system_file.hpp"
#include "lib/base/text.hpp"

namespace tutti::detail {

std::string_view bare_value(std::string_view text) {
  text = trimmed(text);
  return trimmed(text.substr(0, text.find_last_not_of(",;") + 1));
}

std::optional<Variable> Variable::find(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* raw = std::getenv(name);
    if (const std::string_view value = bare_value(raw ? raw : ""); !value.empty())
      return Variable{name, std::string{value}};
  }
  return std::nullopt;
}

Variables::Variables() {
  if (const auto named = Variable::find({"NCCL_CONF_FILE"})) {
    if (!read_file(named->value)) warnings_.push_back(named->text() + ", which is not a file that can be read");
  } else if (const char* home = std::getenv("HOME")) {
    read_file(fmt::format("{}/.nccl.conf", home));
  }
  read_file("/etc/nccl.conf");
}

std::optional<Variable> Variables::find(const char* name) const {
  if (std::getenv(name)) return Variable::find({name});
  const auto found = from_files_.find(name);
  if (found == from_files_.end() || found->second.value.empty()) return std::nullopt;
  return found->second;
}

bool Variables::read_file(const std::string& path) {
  std::error_code ignored;
  reserve_standard_streams();
  std::ifstream file = open_if_there(path);
  if (!file || std::filesystem::is_directory(path, ignored)) return false;
  std::string text;
  std::getline(file, text, '\0');
  if (file.good()) {
    warnings_.push_back(fmt::format("{} is ignored: it holds null bytes, as UTF-16 does; save it as UTF-8", path));
  } else {
    for (const std::string_view line : split(text, "\r\n")) read_line(line, path);
  }
  return true;
}

/// NCCL takes only NAME=value. People also write what a shell would take: `export`, quotes and comments after a value.
void Variables::read_line(std::string_view line, const std::string& path) {
  line = line.substr(0, std::min(line.find(" #"), line.find("\t#")));
  if (line.starts_with("export ")) line = trimmed(line.substr(line.find(' ')));
  const std::size_t equals = line.find('=');
  std::string name{trimmed(line.substr(0, equals))};
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  const bool is_word = std::ranges::all_of(name, [](unsigned char each) { return std::isalnum(each) || each == '_'; });

  if (name.starts_with("NCCL_") && is_word && equals != std::string_view::npos) {
    from_files_.emplace(
        name, Variable{fmt::format("{} in {}", name, path), std::string{bare_value(line.substr(equals + 1))}});
  } else if (name.starts_with("TUTTI_") && is_word) {
    warnings_.push_back(fmt::format("{} in {} is ignored; set it in the environment", name, path));
  } else if (!name.starts_with('#') && name.find("NCCL_") != std::string::npos) {
    warnings_.push_back(fmt::format("the line {:?} in {} is ignored; expected NAME=value", line, path));
  }
}

}  // namespace tutti::detail
