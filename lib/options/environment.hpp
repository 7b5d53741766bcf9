#pragma once

#include "tutti/options.hpp"

namespace tutti::detail {

/// What the caller chooses itself. Those variables are not read, and may describe a larger job or be malformed.
struct Chosen {
  bool place = false, address = false, device = false;
};

/// `Options::from_env`, over what `options` holds.
Options read_options(Options options, Chosen chosen);

}  // namespace tutti::detail
