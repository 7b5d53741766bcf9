#pragma once

#include <string_view>

#include "lib/base/clock.hpp"
#include "lib/base/fork.hpp"
#include "lib/communicator/status_page.hpp"
#include "lib/network/path_table.hpp"
#include "lib/network/regions.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

inline Header load_header(Header& reported) { return {acquire(reported.count), acquire(reported.shape)}; }

/// The number of the last collective, as users count them.
inline std::uint64_t users_call(OutboundHead& head) {
  const std::uint64_t before = acquire(head.set_up_calls);  // first, so that it cannot be ahead
  return acquire(head.started.call) - before;
}

/// Owns a communicator's status page. The proxy updates it from what it reads anyway, between calls' work.
class StatusWriter {
 public:
  StatusWriter(const GroupRegion& region, const Options& options, PathTable paths);

  void show_calls(Time now, RankSet awaited, Time since);
  /// What a user's kernel waits for, if anything.
  void show_kernel(std::string_view awaited, Time since);
  void show_paths(Time now);
  void show_failure(std::string_view cause);

 private:
  const GroupRegion& region_;
  PathTable paths_;
  Time next_paths_;
  Fd file_;
  CloseOnFork kept_{file_.get()};
  Mapping mapping_;
  StatusPage& page_;
};

}  // namespace tutti::detail
