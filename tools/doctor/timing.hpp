#pragma once

#include <vector>

#include "lib/bootstrap/bootstrap.hpp"
#include "tools/doctor/findings.hpp"
#include "tools/harness/mock_engine.hpp"
#include "tutti/communicator.hpp"

namespace tutti::doctor {

// Both are collective, and give the slowest rank's times.

std::vector<Timing> time_tutti(detail::Bootstrap& bootstrap, Communicator& comm, harness::MockEngine& engine);

/// Puts NCCL's beside those in the `report`, or says there why it cannot.
void time_nccl(detail::Bootstrap& bootstrap, Device device, const Plan& plan, Qualification& report);

}  // namespace tutti::doctor
