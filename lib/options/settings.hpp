// The variables that tutti knows, as rows of two tables: its own, and NCCL's.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "lib/options/values.hpp"
#include "lib/options/variables.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

struct Setting {
  /// Who reports a value that `apply` rejects.
  enum class Reporter : std::uint8_t {
    from_env,
    constructor,  // for values that differ between nodes: it tells all ranks, so that none waits for this one
    drop_in,      // its constructor. Other programs skip the value, which may be meant for a real NCCL beside them.
  };

  const char* variable;
  /// Of the variables with one subject, only the first that is set is read.
  std::string_view subject{};
  /// Throws Error, saying what it expected. Null if the variable changes nothing in Options.
  void (*apply)(Options&, const Variable&) = nullptr;
  Reporter reporter = Reporter::from_env;
};

/// Applies each variable that is set, unless its subject is already decided.
void read_settings(Options& options, bool is_drop_in);

/// Every variable of NCCL's manual. They come after tutti's own.
std::span<const Setting> nccl_settings();

/// Sets a member to what `Parse` makes of the value.
template <auto Member, auto Parse>
void set_parsed(Options& options, const Variable& variable) {
  options.*Member = Parse(variable.value);
}

/// Sets a member whose text is checked when it is used, and remembers the variable for that message.
template <auto Member>
void set_text(Options& options, const Variable& variable) {
  options.*Member = options.environment.variables[variable.name] = variable.value;
}

}  // namespace tutti::detail
