#pragma once

#include "lib/network/attachment.hpp"
#include "lib/network/slot_protocol.hpp"
#include "lib/topology/routes.hpp"

namespace tutti::detail {

/// This rank's part of the routes of collectives, with a flow for each of its paths. `topology` and `routes` are among
/// the members, so a peer that only outsiders lead to is reached through the tunnel.
Subtrees make_subtrees(Attachment& attachment, const Topology& topology, const Routes& routes, WaveMode wave_mode);

}  // namespace tutti::detail
