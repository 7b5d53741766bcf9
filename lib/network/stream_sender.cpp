#include "lib/network/stream_sender.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace tutti::detail {
namespace {

/// A run is at most this fraction of its distance from either end of its call.
constexpr std::uint64_t kRamp = 4;

}  // namespace

StreamSender::StreamSender(const RegisteredMemory& memory, const Config& config)
    : memory_(memory),
      config_(config),
      ring_(config.ring),
      flushed_(config.first_position),
      posted_(flushed_),
      ready_(flushed_),
      seen_(flushed_) {}

StreamSender::Leg* StreamSender::find_leg(int peer, int link) {
  const auto found = std::ranges::find_if(legs_, [&](const Leg& leg) { return leg.peer == peer && leg.link == link; });
  return found == legs_.end() ? nullptr : &*found;
}

void StreamSender::start(bool merges) {
  const auto peers_in = [](const std::vector<Turn>& turns) {
    RankSet ranks = 0;
    for (const Turn& turn : turns) ranks |= only(turn.leg->peer);
    return ranks;
  };
  merges_ = merges;
  is_uniform_ = std::ranges::count(turns_, peers_in(turns_[0]), peers_in) == kRoutes;
  for (const std::vector<Turn>& turns : turns_) next_ranks_ |= peers_in(turns);
  if (next_ranks_ != 0) start_run();
}

bool StreamSender::poll() {
  if (next_ranks_ == 0) return false;
  scan();
  return ready_ != posted_ && may_post() && (post(), true);
}

void StreamSender::start_run() {
  while (turns_[posted_ / kPieceTiles % kRoutes].empty()) posted_ = (posted_ | (kPieceTiles - 1)) + 1;
  seen_ = ready_ = posted_;  // the run may end before what has been seen
  run_tiles_ = merges_ ? std::min(quarter_tiles(), Flow::kLongestWrite / kTileBytes) : kPieceTiles;
  // Long puts cost the NICs less, but short ones start the wires sooner and end on all of them together.
  if (!is_uniform_ || merges_ || posted_ - flushed_ < 2 * kRamp * kPieceTiles) return;
  const std::uint64_t to_end = std::max(end(), posted_) - posted_;
  run_tiles_ = std::bit_floor(static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
      std::min(posted_ - flushed_, to_end) / kRamp, kPieceTiles, longest_run(ring_.tiles()))));
}

/// Reading all that it sends would limit one core to about half of what a Spark's NICs take. But a proxy that falls
/// behind finds the tiles fenced.
void StreamSender::scan() {
  // Aligned, so that relays hold back no more than the source does.
  const std::uint64_t run_end = std::min((posted_ | (run_tiles_ - 1)) + 1, stop_);
  if (const std::uint64_t fenced = config_.fenced ? std::min(acquire(*config_.fenced), run_end) : 0; fenced > seen_)
    seen_ = ready_ = fenced;
  if (can_await_fence()) return;
  while (seen_ < run_end && ring_.is_whole(seen_)) {
    if (ring_.marks(seen_++) & kFlush) return void(flushed_ = ready_ = seen_);
    if (seen_ == run_end || (merges_ && seen_ - ready_ == kPieceTiles)) ready_ = seen_;
  }
}

/// Far from a call's end, a fence may come before the wires run dry. If none does, the scan goes on once they have.
bool StreamSender::can_await_fence() const {
  const auto is_busy = [&](const Leg& leg) {
    return leg.puts - leg.hop.flow->finished() >= 2 || !contains(next_ranks_, leg.peer);
  };
  return config_.fenced && run_tiles_ > kPieceTiles && seen_ + quarter_tiles() < end() &&
         std::ranges::all_of(legs_, is_busy);
}

bool StreamSender::may_post() {
  if (posted_ < quarter_end_) return true;
  if (std::ranges::any_of(legs_, [](const Leg& leg) { return leg.hop.flow->finished() < leg.due; })) return false;
  for (Leg& leg : legs_) leg.due = leg.puts;
  quarter_end_ = (posted_ | (quarter_tiles() - 1)) + 1;
  return true;
}

void StreamSender::post() {
  Host::order_calls(__ATOMIC_ACQUIRE);
  // Annexes go first, so that no reader polls for one. Each bundle stands for one tile more than it has in the ring.
  const std::uint32_t bundles = ring_.for_each_spill(posted_, ready_, [&](std::span<const std::byte> annexes) {
    send(annexes, -static_cast<std::int32_t>(annexes.size()));
  });
  send(ring_.bytes(posted_, ready_), static_cast<std::int32_t>(bundles * kTileBytes));
  posted_ = ready_;
  start_run();
}

void StreamSender::send(std::span<const std::byte> data, std::int32_t saved) {
  const bool is_bulk = config_.scheduler && ring_.marks(posted_) & kBulk;
  for (const auto& [leg, relayed] : turns_[posted_ / run_tiles_ % kRoutes]) {
    const Put put{.memory = &memory_,
                  .data = data,
                  .target = leg->target + static_cast<std::uint32_t>(data.data() - config_.ring.data()),
                  .has_own_tiles = config_.upstream == 0,
                  .saved = saved};
    config_.scheduler ? config_.scheduler->submit(leg->hop, put, is_bulk) : void(leg->hop.flow->push(put));
    ++leg->puts;
    for (Traffic* const traffic : relayed) traffic->count(data.size(), saved);
  }
}

RankSet StreamSender::undelivered() const {
  RankSet peers = 0;
  for (const Leg& leg : legs_) peers |= leg.hop.flow->delivered() != leg.puts ? only(leg.peer) : 0;
  return peers | (is_behind() ? next_ranks_ | config_.upstream : 0);
}

bool StreamSender::is_drained() const {
  return (next_ranks_ == 0 || posted_ >= stop_) &&
         std::ranges::all_of(legs_, [](const Leg& leg) { return leg.hop.flow->finished() == leg.puts; });
}

void StreamSender::forget_routes() {
  turns_ = {}, next_ranks_ = 0, quarter_end_ = 0;
  flushed_ = posted_ = std::exchange(stop_, kNoStop);
}

}  // namespace tutti::detail
