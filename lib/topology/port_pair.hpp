// The values from which routes are planned. Every rank has them all, and so computes the same plan.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "lib/options/peer_map.hpp"
#include "lib/transport/port.hpp"
#include "tutti/paths.hpp"

namespace tutti::detail {

/// A rank, as the network sees it.
struct Node {
  /// The index of the first port that shares a port's PCIe link.
  int link_of(int port) const;

  FixedList<Port, kMaxPorts> ports{};  // a map's indices count these, usable or not
  RankSet remote = 0;                  // the peers whose memory it has not mapped
};
using Nodes = std::span<const Node>;

/// A port of a rank, and which of its GIDs.
struct End {
  const Port& port_in(Nodes nodes) const { return nodes[rank].ports[port]; }
  const Gid& gid_in(Nodes nodes) const { return port_in(nodes).gids[gid]; }
  std::string text(Nodes nodes) const { return port_in(nodes).text(gid_in(nodes)); }
  bool same_port(const End& other) const { return rank == other.rank && port == other.port; }
  bool operator==(const End&) const = default;

  int rank, port, gid;
};

/// Two ends that may be joined. One that is proved and chosen is a path.
struct PortPair {
  bool touches(int rank) const { return low.rank == rank || high.rank == rank; }
  bool joins(int a, int b) const { return touches(a) && touches(b); }
  bool same_ports(const PortPair& other) const { return low.same_port(other.low) && high.same_port(other.high); }
  const End& at(int rank) const { return low.rank == rank ? low : high; }
  const End& across(int rank) const { return low.rank == rank ? high : low; }
  bool operator==(const PortPair&) const = default;

  End low, high;  // by rank
  int mtu;
  bool forwarded = false;
  int via = -1;  // the rank whose NIC forwards it, if that is known
};
using PortPairs = std::vector<PortPair>;

/// For each rank, a set of others.
using Graph = std::array<RankSet, kMaxRanks>;

Graph graph_of(std::span<const PortPair> pairs);

/// The ranks that `source` reaches by way of those `allowed`.
RankSet reached_from(int source, const Graph& graph, RankSet allowed);

/// The ways to join two ports, one for each pair of GIDs that could work, the likeliest first.
PortPairs ways_to_join(Nodes nodes, int low_rank, int low_port, int high_rank, int high_port);

/// Whether the addresses suggest a shared cable or switch. Only a probe is proof.
bool looks_adjacent(Nodes nodes, const PortPair& pair);

PathKind kind_of(Nodes nodes, const PortPair& path);

/// Whether a port is an end of any of `port pairs`.
bool is_used(const End& end, std::span<const PortPair> pairs);

/// The maps that name exactly these paths.
std::vector<PeerMap> maps_of(std::span<const PortPair> paths, int size);

}  // namespace tutti::detail
