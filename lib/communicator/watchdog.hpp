#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lib/communicator/status_writer.hpp"
#include "lib/communicator/user_reports.hpp"
#include "lib/network/attachment.hpp"
#include "lib/network/regions.hpp"
#include "lib/network/ring_scan.hpp"
#include "lib/topology/streams.hpp"

namespace tutti::detail {

/// Tells late from wrong. It reads what kernels report, and times their waits.
class Watchdog final : public Monitor {
 public:
  Watchdog(const GroupRegion& region, Attachment& attachment, const StreamLayout& layout,
           std::unique_ptr<StatusWriter> status);

  std::optional<std::string> inspect(Time now) override;
  void show(Time now) override;
  bool is_waiting() const override { return late_ != 0; }
  bool is_stuck() const override;

  FinalCounts final_counts(int peer) const override;
  bool has_caught_up_with(const FinalCounts& peers) const override;
  void report_unread(int peer, const FinalCounts& peers) const override;

 private:
  /// The collective, or a channel's queue, that waits.
  struct Stall {
    friend bool operator==(const Stall&, const Stall&) = default;

    std::uint64_t call = 0, position = 0;
    int channel = -1, queue = -1;
  };

  struct RemoteRing {
    StreamKind kind;
    int source;
    RingScan tiles;
  };

  std::optional<std::string> kernel_fault() const;
  std::optional<std::string> late_peer(Time now);
  std::pair<Stall, RankSet> find_stall() const;
  bool has_closed_too_soon(int peer) const;
  std::string describe(const Stall& stall) const;
  std::string disagreement() const;
  std::string disagreement(int channel, int queue) const;
  OutboundHead& head() const { return region_.outbound_head(); }
  int channels_in_use() const { return health_.uses_messages ? kChannels : 0; }
  int size() const { return attachment_.size(); }

  const GroupRegion& region_;
  const Attachment& attachment_;
  const Health& health_;
  int rank_;
  std::unique_ptr<StatusWriter> status_;
  UserReports users_;
  std::vector<RemoteRing> remote_rings_;  // of collectives, from peers that are not mapped
  Stall stall_;
  RankSet late_ = 0;
  Time since_;
  bool has_warned_ = false;
};

}  // namespace tutti::detail
