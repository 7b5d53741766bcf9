#pragma once

#include <optional>
#include <string>
#include <utility>

#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Shows users' kernels the time, and hears what they wait for and complain of.
class Listener {
 public:
  struct Wait {
    std::string what;
    Time since;
  };

  Listener(const Region& region, int rank, Seconds timeout, Log log)
      : head_(region.outbound_head()), rank_(rank), log_(std::move(log)) {
    listen(Clock::now(), timeout);
  }

  /// The cause, if a kernel has failed the communicator.
  std::optional<std::string> listen(Time now, Seconds timeout);
  /// The longest that has been heard of lately.
  const std::optional<Wait>& wait() const { return wait_; }

 private:
  OutboundHead& head_;
  int rank_;
  Log log_;
  std::optional<Wait> wait_;
  Time heard_;
  bool warned_ = false;
};

}  // namespace tutti::detail
