#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "lib/network/connect.hpp"
#include "lib/network/link.hpp"
#include "lib/network/out_of_band.hpp"
#include "lib/network/tunnel.hpp"

namespace tutti::detail {

/// What one proxy says to another.
struct ControlMessage {
  enum class Kind : std::uint64_t {
    ping,  // which asks only for the tunnel's ack
    // Of failover.
    query,
    answer,
    keys,
    // Of a meeting.
    contribution,
    gave_up,
    // Of a communicator's member.
    failed,
    closed,
    released,
    reroute,
    rerouted
  };

  Kind kind;
  std::uint64_t subject = 0;  // the path, the meeting or the group
  std::span<const std::byte> body{};
};

/// Carries proxies' messages to any node, in order and over any transport, and spreads the link states.
class ControlChannel {
 public:
  /// The message lasts for the call.
  using Handler = std::function<void(int node, const ControlMessage&)>;

  /// Takes over the connections and sockets.
  ControlChannel(Connections& connections, LinkStateTable& states, int node, Handler handler);

  std::deque<Link>& links(int node) { return peers_[node].links; }
  Tunnel& tunnel(int node) { return peers_[node].tunnel; }
  /// Whether a node's end of its out-of-band socket has been closed or reset.
  bool has_hung_up(int node) const { return peers_[node].has_hung_up(); }
  void add_doorbells(Doorbells& doorbells) const;

  /// It does nothing if the node has gone.
  void send(int node, const ControlMessage& message);

  /// Lets the connections move. True if a communicator's data did.
  bool progress();
  /// Takes what has arrived in the mailboxes. True if a communicator's data has passed through a tunnel.
  bool receive();
  void receive_out_of_band();
  /// Called a few times a second.
  void check_liveness();
  /// Sends what is due.
  void transmit(Time now);
  /// For when links have changed, and so packets may have been lost.
  void rewind();
  /// Ends all traffic with a node.
  void abandon(int node);

  /// Whether `receive` would find any.
  bool has_packets() const;
  /// Whether some put needs further polls in order to leave.
  bool is_backed_up() const;
  /// Whether only a packet, or a connection that breaks, can give it work.
  bool is_at_rest() const;
  /// Whether its messages and this node's link state would still arrive if the process ended now. It does not count
  /// nodes that are out of reach, or that have owed an answer for `patience`.
  bool has_delivered(Time now, Seconds patience);

 private:
  struct Peer {
    Peer(const MemoryTable& memories, int own, int its) : node(its), tunnel(memories, own, its) {}

    bool has_hung_up() const { return socket && socket->is_closed(); }
    bool has_fixed_link() const { return !links.empty() && links[0].is_fixed(); }

    int node;
    std::deque<Link> links;
    Tunnel tunnel;
    std::optional<OutOfBandSocket> socket;
    std::deque<KeptPacket> outgoing;  // for it or to pass on, while its mailboxes are full
    std::size_t outgoing_bytes = 0;
  };

  Peer* next_hop(int node);
  void take(const Packet& packet, Link& from);
  void route(const Packet& packet, Link* from = nullptr);
  static bool try_send(Peer& peer, const Packet& packet, Link* from = nullptr);
  static void send_packets(Peer& peer);

  LinkStateTable& states_;
  int node_;
  Handler handler_;
  std::deque<Peer> peers_;
  std::vector<Link*> links_;
  bool has_moved_data_ = false;
};

}  // namespace tutti::detail
