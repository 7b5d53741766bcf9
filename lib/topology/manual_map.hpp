// Holding a map that the user wrote against the cabling that was found. Pure logic.
#pragma once

#include <span>
#include <string>

#include "lib/topology/cabling.hpp"

namespace tutti::detail {

/// The paths that `maps` name, as probe results: one that cannot even be tried has its fault already. Those between
/// ranks that nothing `found` joins directly are forwarded.
ProbeResults paths_named(std::span<const PeerMap> maps, Nodes nodes, const PortPairs& found, int opposite_paths);

/// Quotes the entries that named a path which failed, and says what is wrong.
std::string explain(const ProbeResult& failed, std::span<const PeerMap> maps);

}  // namespace tutti::detail
