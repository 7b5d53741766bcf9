#pragma once

#include "lib/bootstrap/bootstrap.hpp"

namespace tutti::detail {

/// Collective. Throws Error on all ranks unless each one's options are valid, and those that shape the wire are alike.
void require_agreement(Bootstrap& bootstrap, const Options& options);

}  // namespace tutti::detail
