#pragma once

#include "lib/bootstrap/bootstrap.hpp"
#include "tools/doctor/findings.hpp"

namespace tutti::doctor {

/// Collective. Tests a network under load, through communicators as an engine would make them, and adds to `findings`.
void qualify(detail::Bootstrap& bootstrap, Options options, const Plan& plan, Findings& findings,
             const Progress& progress);

}  // namespace tutti::doctor
