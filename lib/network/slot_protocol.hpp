#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "lib/network/protocol.hpp"
#include "lib/network/regions.hpp"
#include "lib/network/scheduler.hpp"

namespace tutti::detail {

/// A hop, and the ranks that are reached through it: first the one at its far end, then that one's subtrees in turn.
struct Subtree {
  Hop hop;
  std::vector<int> ranks;
};

/// By source and context: where this rank sends what that source puts. For this rank itself, where its own puts go.
using Subtrees = std::vector<std::array<std::vector<Subtree>, kContexts>>;

/// Turns a collective's exchange into puts. What a rank sends on a context spreads along a fixed tree, which keeps its
/// order.
///
/// A relay sends on from its own receive slot, so it needs no buffer and no credit, and never waits: the source refills
/// that slot only once every rank has answered, those behind the relay too. A shared payload crosses each subtree once.
/// Separate ones lie behind the relay's own in its slot, in the order of `Subtree::ranks`.
class SlotProtocol final : public Protocol {
 public:
  SlotProtocol(const GroupRegion& region, const RegisteredMemory& memory, int rank, Subtrees subtrees,
               Scheduler scheduler, GroupTraffic& traffic, std::uint64_t first_sequence);

  bool poll() override;
  void add_doorbells(Doorbells& doorbells) const override;
  RankSet undelivered() const override;
  bool holds_puts() const override { return scheduler_.holds_puts(); }

 private:
  /// A source and context for which this rank is a relay.
  struct RelayFlow {
    int source, context;
    std::uint64_t relayed;  // the last sequence
  };

  void send(int context, const SlotCommand& command, std::uint64_t sequence);
  bool relay_arrivals();
  void relay(const RelayFlow& flow);
  int size() const { return static_cast<int>(subtrees_.size()); }

  const GroupRegion& region_;
  const RegisteredMemory& memory_;
  int rank_;
  Subtrees subtrees_;
  Scheduler scheduler_;
  GroupTraffic& traffic_;
  std::array<std::uint64_t, kContexts> taken_{};  // the last sequence of each queue
  std::vector<RelayFlow> relay_flows_;
};

}  // namespace tutti::detail
