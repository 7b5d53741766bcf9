#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/network/doorbells.hpp"
#include "lib/network/path.hpp"
#include "lib/network/scheduler.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Turns an exchange into puts. What a rank sends on a context spreads along a fixed tree, which keeps its order.
///
/// A relay sends on from its own receive slot, so it needs no buffer and no credit, and never waits: the source refills
/// that slot only once every rank has answered, those behind the relay too. A shared payload crosses each branch once.
/// Separate ones lie behind the relay's own in its slot, in the order of `Subtree::ranks`.
class SlotProtocol {
 public:
  SlotProtocol(const Region& region, std::span<Peer> peers, int rank, Scheduler& scheduler,
               std::uint64_t first_sequence);

  /// Starts this rank's own exchange.
  void send(int context, const SlotCommand& command, std::uint64_t sequence);
  /// Sends on what has arrived for other ranks. True if there was any.
  bool relay();
  bool relays() const { return !duties_.empty(); }
  void add_doorbells(Doorbells& doorbells) const;
  /// Sends what paths have missed while they were paused, or must send again.
  void catch_up();

 private:
  /// This rank's last two exchanges on a context: no earlier one can be missing anywhere.
  struct Own {
    std::uint64_t sequence;
    PayloadSizes envelopes[2];
    std::uint64_t call_bytes[2];
  };
  /// A source and context for which this rank is a relay.
  struct Duty {
    int source, context;
    std::uint64_t arrived;
  };

  std::span<std::byte> send_slot(int context, std::uint64_t sequence, int peer) const;
  void send_own(int context);
  void send_own(int context, std::uint64_t sequence, const Subtree& branch);
  void relay(const Duty& duty) const;
  void relay(const Duty& duty, std::uint64_t sequence, const Subtree& branch) const;
  int size() const { return static_cast<int>(peers_.size()); }

  const Region& region_;
  std::span<Peer> peers_;
  int rank_;
  Scheduler& scheduler_;
  std::array<Own, kContexts> own_{};
  std::vector<Duty> duties_;
};

}  // namespace tutti::detail
