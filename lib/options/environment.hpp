#pragma once

#include <string_view>

#include "tutti/options.hpp"

namespace tutti::detail {

/// What the caller chooses itself. Those variables are not read, and may describe a larger job or be malformed.
struct Overrides {
  bool place = false, address = false, device = false;
  /// Whether tutti stands in for NCCL, so that NCCL's variables can only be meant for it.
  bool drop_in = false;
};

/// `Options::from_env`, over what `options` holds.
Options read_options(Options options, Overrides overrides);

/// Sets the member `name` as its TUTTI_ variable would. A later `read_options` skips that member's variables. Throws
/// Error if the name is unknown or the value malformed.
void set_option(Options& options, std::string_view name, std::string_view value);

}  // namespace tutti::detail
