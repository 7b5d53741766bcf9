#pragma once

#include <chrono>

namespace tutti::detail {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Seconds = std::chrono::duration<double>;

/// How long a peer may be late before a warning names it.
inline constexpr Seconds kLateAfter = 5s;

/// When a limit that starts at `start` runs out. A limit of zero never does.
inline Time deadline_after(Seconds limit, Time start = Clock::now()) {
  if (limit == 0s || limit > std::chrono::years{100}) return Time::max();
  return start + std::chrono::duration_cast<Clock::duration>(limit);
}

}  // namespace tutti::detail
