#pragma once

#include <optional>
#include <vector>

#include "lib/network/attachment.hpp"
#include "lib/network/stream_sender.hpp"
#include "lib/topology/streams.hpp"

namespace tutti::detail {

/// Tells a rank's senders where their pieces go, and plans multicast streams again when a cable dies or comes back.
///
/// Each source decides for its own stream, so ranks need not agree on which cables are cut. It stops at some position,
/// and tells all members that position and its cuts. A member answers once it has passed on all before that position,
/// and those puts have finished. So no write of the old routes can land late. The source goes on when all have
/// answered.
///
/// Every relay of a multicast also reads it, so its ring misses no lap. That is not so for the other streams, which
/// therefore keep their routes, and cross a cut through the tunnel.
class StreamRouter {
 public:
  /// All among the members.
  StreamRouter(Attachment& attachment, const Topology& topology, const Routes& routes, WaveMode wave_mode);

  /// Starts a collective's stream. False if no route will ever lead on from this rank; or else the sender must last.
  bool start(StreamSender& sender, const StreamRings& stream);
  /// Sends all pieces to `peer` on a path of the network's.
  void add_network_path(StreamSender& sender, const StreamRings& stream, int peer);

  /// Takes a `reroute` or its answer.
  void take(int peer, const ControlMessage& message);
  /// `cut` has the members' cables that are dead now.
  void advance(const Graph& cut);

 private:
  struct Change {
    std::uint64_t position;
    Graph cut;
  };
  struct Multicast {
    StreamSender* sender = nullptr;
    StreamRings stream;
    std::optional<Change> pending;
  };
  /// The cables that are left, and the routes over them.
  struct Plan {
    Graph cut;
    PortPairs paths;
    Routes routes;
  };

  const Plan& plan_without(const Graph& cut);
  void follow(const Plan& plan, StreamSender& sender, const StreamRings& stream);
  void announce(const Graph& cut);
  void finish_change(Multicast& multicast);
  StreamSender::Leg& leg_to(int peer, int link, Hop hop, StreamSender& sender, const StreamRings& stream);
  Traffic& traffic_behind_relay(int peer, int route) const;

  Attachment& attachment_;
  std::vector<Node> nodes_;
  WaveMode wave_mode_;
  const Plan whole_;
  Plan latest_;
  std::vector<Multicast> multicasts_;  // by source
  Graph announced_{};
  RankSet unanswered_ = 0;
};

}  // namespace tutti::detail
