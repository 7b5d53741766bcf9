#pragma once

#include "lib/base/socket.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// An address at which other machines are likely to reach this one: on the interface that `options` names, else on that
/// of the default route, else on a plausible one, else if allowed on loopback. Throws Error if there is none.
Endpoint choose_interface(const Options& options, bool allows_loopback = false);

/// The loopback address of a family that `options` allows.
Endpoint choose_loopback(const Options& options);

}  // namespace tutti::detail
