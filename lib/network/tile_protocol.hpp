#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "lib/network/attachment.hpp"
#include "lib/network/regions.hpp"
#include "lib/network/stream_router.hpp"

namespace tutti::detail {

/// Sends a communicator's tile streams to the peers that are not mapped, relays those of others, and passes on the
/// credits of send and recv.
///
/// A collective's stream spreads along the members' routes. A relay posts it from where it has landed, and needs no
/// credits: the source comes back to a place only once every reader has been there. Messages take a
/// path of the network's, as does a peer that only outsiders lead to.
class TileProtocol final : public Protocol {
 public:
  /// All among the members.
  struct Plan {
    const Topology& topology;
    const Routes& routes;
    const StreamLayout& layout;
    const Options& options;
    std::uint64_t first_position;
  };

  TileProtocol(const GroupRegion& region, const RegisteredMemory& memory, Attachment& attachment, const Plan& plan);

  bool poll() override;
  RankSet undelivered() const override;
  bool holds_puts() const override;
  void take(int peer, const ControlMessage& message) override { router_.take(peer, message); }
  void avoid(const Graph& cut) override { router_.advance(cut); }

 private:
  struct Credits {
    int peer;
    Flow* flow;
    std::array<std::uint64_t, kChannels> passed_on{};
  };

  void add_collective(const StreamRings& stream, std::uint64_t first_position);
  StreamSender::Config config_of(const StreamRings& stream, std::uint64_t first_position);
  void add_messages(const StreamRings& stream);
  bool pass_on(Credits& credits);
  bool uses_messages() const { return attachment_.health().uses_messages.load(std::memory_order_relaxed); }

  const GroupRegion& region_;
  const RegisteredMemory& memory_;
  Attachment& attachment_;
  Scheduler scheduler_;
  StreamRouter router_;
  std::deque<StreamSender> collectives_, messages_;
  std::vector<Credits> credits_;
};

}  // namespace tutti::detail
