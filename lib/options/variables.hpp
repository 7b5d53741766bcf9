// Where settings come from: the environment, and NCCL's configuration files.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.hpp"

namespace tutti::detail {

/// A variable that is set and not empty.
struct Variable {
  /// The first of `names` that the environment has.
  static std::optional<Variable> find(std::initializer_list<const char*> names);

  /// `NCCL_NET is "IB"`.
  std::string text() const { return fmt::format("{} is {:?}", name, value); }

  /// Passes the value to `parser`, and adds the variable to its Error.
  template <class Parse>
  auto parse(Parse parser) const {
    try {
      return parser(value);
    } catch (const Error& error) {
      fail("{}; {}", text(), error.what());
    }
  }

  std::string name;  // for messages, so one from a file is "NCCL_NET in /etc/nccl.conf"
  std::string value;
};

/// Drops the padding and the trailing separator that shells and env files leave around a value.
std::string_view bare_value(std::string_view text);

/// The environment, and behind it the NCCL_* variables of NCCL_CONF_FILE or ~/.nccl.conf, and then of /etc/nccl.conf.
class Variables {
 public:
  Variables();

  /// As in NCCL, a variable that is set to nothing hides the value of a later source.
  std::optional<Variable> find(const char* name) const;
  /// What the files hold that looks like a setting and is not taken as one.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  /// False if it cannot be opened.
  bool read_file(const std::string& path);
  void read_line(std::string_view line, const std::string& path);

  std::map<std::string, Variable, std::less<>> from_files_;
  std::vector<std::string> warnings_;
};

}  // namespace tutti::detail
