#pragma once

#include "lib/network/connect.hpp"
#include "tools/doctor/findings.hpp"

namespace tutti::doctor {

/// Collective. Measures every connection, one at a time, while the other ranks keep quiet.
std::vector<Reading> measure_paths(detail::Bootstrap& bootstrap, const detail::Connections& connections,
                                   const Progress& progress);

}  // namespace tutti::doctor
