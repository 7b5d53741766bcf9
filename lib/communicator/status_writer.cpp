#include "lib/communicator/status_writer.hpp"

#include <bit>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

std::int64_t nanoseconds(Time time) { return std::chrono::nanoseconds{time.time_since_epoch()}.count(); }

}  // namespace

StatusWriter::StatusWriter(const GroupRegion& region, const Options& options, PathTable paths)
    : region_(region),
      paths_(std::move(paths)),
      file_(make_memory_file(sizeof(StatusPage), kStatusFileName)),
      mapping_(file_, sizeof(StatusPage)),
      page_(*reinterpret_cast<StatusPage*>(mapping_.data())) {
  page_.rank = options.rank, page_.size = options.size;
  page_.address = FixedText<128>{options.address};
  page_.seen_ns = nanoseconds(Clock::now());
  for (const PathInfo& path : paths_.describe())
    page_.paths[page_.path_count++] = {path.peer, path.kind, {}, FixedText<256>{path.text}};
  page_.layout = StatusPage::kLayout;
}

void StatusWriter::show_calls(Time now, RankSet awaited, Time since) {
  OutboundHead& head = region_.outbound_head();
  page_.seen_ns = nanoseconds(now);
  page_.call = users_call(head);
  page_.header = load_header(head.started.header);
  page_.awaited = awaited, page_.awaited_since_ns = nanoseconds(since);
  // A sample, so that the hot path keeps no count. Peers are found last in proportion to the time that they cost.
  if (std::has_single_bit(awaited)) ++page_.times_last[*Ranks{awaited}];
}

void StatusWriter::show_kernel(std::string_view awaited, Time since) {
  page_.kernel_awaits = decltype(page_.kernel_awaits){awaited}, page_.kernel_since_ns = nanoseconds(since);
}

void StatusWriter::show_paths(Time now) {
  if (now < next_paths_) return;
  next_paths_ = now + 250ms;
  for (int index = 0; const PathStats& stats : paths_.stats()) page_.paths[index++].stats = stats;
}

void StatusWriter::show_failure(std::string_view cause) { page_.failure = decltype(page_.failure){cause}; }

}  // namespace tutti::detail
