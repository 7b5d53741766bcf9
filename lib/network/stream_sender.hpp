#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "lib/network/ring_scan.hpp"
#include "lib/network/scheduler.hpp"

namespace tutti::detail {

/// The most tiles that the proxy holds back until more come. A kernel must write that far ahead of its reading.
constexpr std::uint32_t longest_run(std::uint32_t ring_tiles) {
  return std::max(ring_tiles / 64, std::min(ring_tiles / 16, 2 * kPieceTiles));
}

/// Posts a ring's tiles as they become whole: those that this rank's kernels write, or those that land here for others.
///
/// The routes say where each place of the ring goes, so a relay knows which pieces pass through it. And no put is
/// posted while one from half a lap before is unfinished. That keeps the writer off what a replay would read, and no
/// write can land a lap late, when it would look valid.
class StreamSender {
 public:
  /// The next rank on some route. Its flow carries nothing else.
  struct Leg {
    int peer, link;
    Hop hop;
    std::uint32_t target;  // its ring
    std::uint64_t puts = 0;
    std::uint64_t due = 0;  // how many of those must have finished before the next quarter of the ring
  };
  struct Turn {
    Leg* leg;
    std::vector<Traffic*> relayed;  // of the ranks behind it
  };
  struct Config {
    std::span<const std::byte> ring;
    std::uint64_t first_position;
    std::uint64_t* end;                // of what this rank's kernels have been asked for so far
    std::uint64_t* fenced;             // up to where tiles are known to be whole, if that is ever known
    Scheduler* scheduler;              // none if puts must not wait for this rank's waves
    RankSet upstream = 0;              // the source, if this rank relays
    std::uint64_t* skipped = nullptr;  // how far the stream is behind `end`, if it ever is
  };

  StreamSender(const RegisteredMemory& memory, const Config& config);

  Leg& add(const Leg& leg) { return legs_.emplace_back(leg); }
  Leg* find_leg(int peer, int link);
  void add(int route, Turn turn) { turns_[route].push_back(std::move(turn)); }
  /// Goes by the routes that have been added. `merges` is for a stream on which a put costs a system call.
  void start(bool merges);
  RankSet next_ranks() const { return next_ranks_; }

  /// Posts at most one run of tiles. True if it has.
  bool poll();
  bool is_behind() const { return next_ranks_ != 0 && posted_ < end(); }
  /// The next ranks that may yet lack some of it, and the source if some has yet to come.
  RankSet undelivered() const;

  // For a change of routes.

  bool has_begun() const { return end() != config_.first_position; }
  std::uint64_t posted() const { return posted_; }
  /// Posts all before `position`, even if no run ends there, and no more.
  void stop_at(std::uint64_t position) { stop_ = position, seen_ = ready_ = posted_; }
  /// Whether it has, and those puts have finished.
  bool is_drained() const;
  /// Only then. The next routes start at that position.
  void forget_routes();

 private:
  static constexpr std::uint64_t kNoStop = UINT64_MAX;

  std::uint64_t end() const { return acquire(*config_.end) - (config_.skipped ? acquire(*config_.skipped) : 0); }
  void scan();
  bool can_await_fence() const;
  bool may_post();
  void post();
  void send(std::span<const std::byte> data, std::int32_t saved);
  void start_run();
  std::uint32_t quarter_tiles() const { return ring_.tiles() / 4; }

  const RegisteredMemory& memory_;
  Config config_;
  RingScan ring_;
  RankSet next_ranks_ = 0;
  bool merges_ = false;
  /// Whether all routes lead to the same next ranks, so that any run of tiles may take any route.
  bool is_uniform_ = false;
  std::uint32_t run_tiles_ = kPieceTiles;  // the most that the next put takes
  std::uint64_t flushed_;
  std::uint64_t posted_, ready_, seen_;  // up to where tiles have been posted, are due to be, and are whole
  std::uint64_t quarter_end_ = 0, stop_ = kNoStop;
  std::deque<Leg> legs_;
  std::array<std::vector<Turn>, kRoutes> turns_;
};

}  // namespace tutti::detail
