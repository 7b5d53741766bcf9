#pragma once

#include "lib/c/interrupt.hpp"
#include "tutti/options.hpp"
#include "tutti/tutti.h"

namespace tutti::detail {

/// The members that this release knows. The caller may have been built against an earlier one or a later one.
tutti_options known_part(const tutti_options& given);

InterruptCallback interrupt_of(const tutti_options& given);

/// What `given` sets, and the rest from the environment.
Options options_from(const tutti_options& given);

}  // namespace tutti::detail
