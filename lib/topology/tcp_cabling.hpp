// Which interfaces carry the data between machines that have no RDMA. Pure logic.
#pragma once

#include <span>
#include <vector>

#include "lib/topology/cabling.hpp"

namespace tutti::detail {

/// `nodes` with ports for TCP. Of the addresses that each has `offered`, they are those that are up and on a subnet of
/// a peer's, one for each interface.
std::vector<Node> with_shared_subnets(Nodes nodes, std::span<const std::vector<Port>> offered);

/// The pairs of those ports that share a subnet.
PortPairs pairs_on_subnets(Nodes nodes);

/// The fastest paths that join all ranks, if need be through relays, and those of at least half their rate. Pieces take
/// equal turns on paths, so a slower one would hold up the rest. Empty if not all ranks can be joined.
PortPairs choose_fastest(Nodes nodes, std::span<const ProbeResult> results);

}  // namespace tutti::detail
