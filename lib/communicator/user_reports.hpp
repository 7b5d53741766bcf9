#pragma once

#include <optional>
#include <string>
#include <utility>

#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

/// The watchdog's dealings with users' kernels: it shows them the time, and reads what they wait for and why they fail.
class UserReports {
 public:
  struct LongestWait {
    std::string what;
    Time since;
  };

  UserReports(OutboundHead& head, int rank, Log log) : head_(head), rank_(rank), log_(std::move(log)) {}

  /// The cause, if a kernel has failed the communicator.
  std::optional<std::string> inspect(Time now, Seconds timeout);
  /// Frees the kernels of another release, once the communicator has stopped.
  void answer_other_abi() const;
  /// Of those that have been heard of lately.
  const std::optional<LongestWait>& wait() const { return wait_; }

 private:
  OutboundHead& head_;
  int rank_;
  Log log_;
  std::optional<LongestWait> wait_;
  Time heard_;
  bool has_warned_ = false;
};

/// For a kernel that was compiled with the headers of another release.
std::string describe_other_abi(std::uint64_t version);

}  // namespace tutti::detail
