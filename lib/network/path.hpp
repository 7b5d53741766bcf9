// How a protocol's puts reach a peer: a Flow feeds a Path, whose replay log sees them through any change of connection.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "lib/network/counters.hpp"
#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

class Flow;

/// A word at the receiver. Once it has reached `value`, so many of the puts that were in flight have landed.
struct ArrivalProof {
  MemoryId memory;
  std::uint64_t value;
  std::uint32_t cell, puts;
};

/// An ordered way to a peer that outlives its connections, and that all communicators share.
class Path {
 public:
  /// `link` counts the connection among those to the peer.
  Path(Connection& connection, int link, bool can_fail_over)
      : active_(&connection), link_(link), can_fail_over_(can_fail_over) {}

  bool can_fail_over() const { return can_fail_over_; }
  Connection* active() const { return active_; }
  bool has_puts_in_flight() const { return in_flight_ != 0; }
  bool is_paused() const { return is_paused_; }

  /// Retires the puts that have finished, which makes room for their flows' next.
  void retire();

  // For failover.

  /// Posts no more. The puts in flight go on to finish.
  void pause() { is_paused_ = true; }
  /// The same for a connection that is dead, and about to be destroyed.
  void lose_connection() { is_paused_ = true, retire(), active_ = nullptr; }
  /// What would show how many of the puts in flight have landed.
  std::vector<ArrivalProof> proofs() const;
  /// Retires so many of those, and takes the others back. A peer that has seen a signal may reuse the memory behind it,
  /// so no put before a proved one may be sent again. Throws Error if there are fewer.
  void rewind(std::size_t landed);
  /// Only with no put in flight.
  void resume_on(Connection& connection, int link);
  /// Drops all puts from now on, since the peer has gone.
  void abandon();

 private:
  friend Flow;

  struct Entry {
    Put put;
    Flow* flow;
    bool is_proof;
    std::uint64_t posted = 0;  // the connection's count once this was
  };

  void submit(const Entry& entry);
  void post(Entry& entry);
  void retire_first();

  Connection* active_;
  int link_;
  bool can_fail_over_;
  bool is_paused_ = false, is_abandoned_ = false;
  std::deque<Entry> log_;      // every unfinished put, in order
  std::size_t in_flight_ = 0;  // the first so many
};

/// One protocol's puts for one communicator on one path. Only so many of its bytes are on the path at a time, so a
/// large send cannot starve a decode step. It must be idle, or its path abandoned, before it is destroyed.
class Flow {
 public:
  /// A longer put counts as several. A write must end well within the time in which a silent connection is given up.
  static constexpr std::uint32_t kLongestWrite = 256 << 10;

  Flow(Path& path, PeerTraffic& traffic) : path_(path), traffic_(traffic) {}
  Flow(const Flow&) = delete;
  Flow& operator=(const Flow&) = delete;

  /// Returns a number that `finished` reaches once the put is done with its data. The signal must be above all earlier
  /// ones in its cell, since it also proves the put's arrival; or else `is_proof` must be false.
  std::uint64_t push(Put put, bool is_proof = true);
  std::uint64_t finished() const { return finished_; }
  /// Drops the puts that are not on the path yet, and all later ones.
  void shut() { is_shut_ = true, waiting_.clear(); }

  const Path& path() const { return path_; }
  /// How many puts have reached the peer's machine. Over TCP they may be unfinished, if its process is frozen.
  std::uint64_t delivered() const {
    Connection* const active = path_.is_paused_ ? nullptr : path_.active_;
    return finished_ + (on_path_ != 0 && active && !active->broken() && active->delivered() ? on_path_ : 0);
  }
  /// Whether all have, and none was dropped.
  bool has_delivered() const { return delivered() == pushed_; }
  /// Whether some put that has finished would still be lost with this process.
  bool is_in_send_buffer() const { return path_.active_ && path_.active_->bytes_acknowledged() < buffered_through_; }
  /// Whether none needs its data any more.
  bool is_idle() const { return on_path_ == 0 && waiting_.empty(); }
  /// Whether some put needs further polls in order to leave.
  bool is_backed_up() const {
    return !waiting_.empty() || (on_path_ != 0 && (!path_.active_ || path_.active_->backed_up()));
  }

 private:
  friend Path;

  void enqueue(const Path::Entry& entry);
  void finish(const Put& put);

  Path& path_;
  PeerTraffic& traffic_;
  std::deque<Path::Entry> waiting_;
  std::size_t on_path_ = 0, bytes_on_path_ = 0;
  std::uint64_t pushed_ = 0, finished_ = 0, buffered_through_ = 0;
  bool is_shut_ = false;
};

}  // namespace tutti::detail
