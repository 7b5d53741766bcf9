#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lib/communicator/status_writer.hpp"
#include "lib/communicator/user_reports.hpp"
#include "lib/network/attachment.hpp"
#include "lib/network/regions.hpp"

namespace tutti::detail {

/// Tells late from wrong. It reads what kernels report and what peers have signalled, and times their waits.
class Watchdog final : public Monitor {
 public:
  Watchdog(const GroupRegion& region, Attachment& attachment, std::unique_ptr<StatusWriter> status);

  std::optional<std::string> inspect(Time now) override;
  void show(Time now) override;
  void add_doorbells(Doorbells& doorbells) const override { doorbells.add(region_.outbound_head().reports[0].call); }
  bool is_waiting() const override { return stall_.late != 0; }
  bool is_stuck() const override;

  FinalCounts final_counts(int peer) const override;
  bool has_caught_up_with(const FinalCounts& peers) const override;
  void report_unread(int peer, const FinalCounts& peers) const override;

 private:
  /// An exchange, or a channel's queue, that waits.
  struct Stall {
    Report* report = nullptr;
    std::uint64_t sequence = 0;
    RankSet late = 0;
    int context = -1;  // of an exchange
    int queue = -1;
  };

  std::optional<std::string> kernel_fault() const;
  std::optional<std::string> late_peer(Time now);
  Stall find_stall() const;
  RankSet all_late() const;
  std::string describe(const Stall& stall) const;
  std::string queue_fault(int channel, int queue, Fault fault) const;
  std::string disagreement(int context) const;
  std::string stray_signal(int context) const;
  RankSet yet_to_signal(int context, std::uint64_t sequence) const;
  std::string call_of(int context) const;
  int channels_in_use() const { return health_.uses_messages ? kChannels : 0; }
  int size() const { return attachment_.size(); }

  const GroupRegion& region_;
  const Attachment& attachment_;
  const Health& health_;
  int rank_;
  std::unique_ptr<StatusWriter> status_;
  UserReports users_;
  Stall stall_;
  Time since_;
  bool has_warned_ = false;
};

}  // namespace tutti::detail
