#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "lib/network/attachment.hpp"

namespace tutti::detail {

/// All the work of a node: it polls each communicator's protocols, moves the connections, works round dead links, and
/// holds the only clocks. It never blocks. The network's thread runs it, and so may a caller that holds the lock.
class Proxy {
 public:
  /// A contribution to a meeting, or why its sender gave up.
  struct Contribution {
    bool gave_up;
    Bytes bytes;
  };

  /// `log` takes the network's own lines while no communicator is open.
  Proxy(Connections connections, int node, Seconds reconnect_timeout, Log log);

  std::shared_ptr<Attachment> attach(Attachment::Identity identity, std::shared_ptr<Health> health, Log log);
  ControlChannel& control() { return control_; }
  const Doorbells& doorbells() const { return doorbells_; }
  const Membership& membership() const { return membership_; }
  std::optional<Contribution> take_contribution(std::uint64_t meeting, int node);

  // None of these throws. An error that is no one communicator's fails them all, and makes the node leave.

  /// For the network's thread. Returns whether it is to come back at once, and whether anything moved.
  struct Pace {
    bool is_hot, is_busy;
  };
  Pace run_once(Time now) noexcept;
  /// For a caller that waits for set-up or closing.
  void poll_all(Time now) noexcept;
  /// For a caller whose kernel waits on the host. True if anything moved.
  bool poll_for(Attachment& attachment) noexcept;

  /// How long the thread may sleep when it is not hot.
  Clock::duration idle_sleep() const;

  bool has_attachments() const { return !attachments_.empty(); }
  bool serves_windows() const;
  /// Delivers what it still holds for up to `patience`, tells the others that this node has left, and drops its links.
  void leave(Seconds patience);
  bool is_leaving() const { return leave_by_.has_value(); }
  bool has_left() const { return has_left_; }
  const Log& own_log() const { return own_log_; }

 private:
  template <class Work>
  bool guarded(Work work) noexcept;
  bool has_work(Time now);
  void wake_attachments(Time now);
  bool poll_connections();
  bool poll_control(Time now);
  void advance_attachments(Time now);
  void advance_leaving(Time now);
  void abandon(RankSet nodes);
  void take(int node, const ControlMessage& message);

  Connections connections_;
  const Log own_log_;
  Log log_;  // that of the oldest open communicator
  LinkStateTable states_;
  ControlChannel control_;
  Failover failover_;
  Membership membership_;
  std::vector<std::shared_ptr<Attachment>> attachments_;
  const Attachment* log_owner_ = nullptr;
  std::map<std::pair<std::uint64_t, int>, std::deque<Contribution>> contributions_;  // by meeting and node
  Doorbells doorbells_;
  bool has_remote_peers_;
  bool has_active_ = false;
  bool is_tunnelling_ = false;
  unsigned inline_polls_ = 0;
  Time hot_until_ = Time::min();
  Time attend_until_, next_quiet_watch_, next_control_, next_watch_, next_liveness_check_;
  std::optional<Time> leave_by_;
  Seconds leave_patience_{};
  bool has_left_ = false;
};

}  // namespace tutti::detail
