#pragma once

#include "lib/base/log.hpp"
#include "lib/transport/nic.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// Opens the RDMA ports of this machine that `options` selects, at most kMaxPorts, in the order in which a map counts
/// them. `problems` also says what is wrong with each that is not usable. Throws Error if a setting cannot be met.
NicList select_nics(const Options& options, const Log& log);

/// Why the list has no port at all.
std::string explain_absence(const NicList& found, const Options& options);

}  // namespace tutti::detail
