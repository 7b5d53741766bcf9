#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/fork.hpp"
#include "lib/communicator/status_page.hpp"
#include "lib/transport/region.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// Owns a communicator's status page. The proxy updates it from what it reads anyway, between calls' work.
class StatusWriter {
 public:
  StatusWriter(const Region& region, const Options& options, std::span<const PathInfo> paths,
               std::function<std::vector<PathStats>()> read_stats);

  void show_calls(Time now, RankSet awaited, Time since);
  /// What a user's kernel waits for, if anything.
  void show_kernel(std::string_view awaited, Time since);
  void show_paths();
  void show_failure(std::string_view cause);

 private:
  const Region& region_;
  std::function<std::vector<PathStats>()> read_stats_;
  Fd file_;
  CloseOnFork kept_{file_.get()};
  Mapping mapping_;
  StatusPage& page_;
};

}  // namespace tutti::detail
