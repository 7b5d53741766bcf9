#pragma once

#include <sched.h>

#include <string>
#include <vector>

#include "tutti/options.hpp"

namespace tutti::detail {

/// The cores that this process's threads may ask for, whatever a launcher has bound them to.
cpu_set_t cpuset_cores();

/// The cores on which the proxy is to run: those that `options` names, or else the fastest of the process's. If that
/// is bound to one core, which the engine needs, they are its cpuset's. Throws Error if a named one is malformed or out
/// of reach.
cpu_set_t proxy_cores(const Options& options);

/// "5, 6, 7"
std::string name_cores(const cpu_set_t& cores);

/// This machine's kinds of core, the fastest first. Empty if they are alike, or nothing is known of them.
const std::vector<cpu_set_t>& core_kinds();

}  // namespace tutti::detail
