// Where a rank's kernels find their streams.
#pragma once

#include <array>

#include "lib/topology/streams.hpp"
#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/group_view.hpp"

namespace tutti::detail {

/// Kernels' addresses, by rank, for this rank's and its mapped peers' inbound parts.
using InboundParts = std::array<std::byte*, kMaxRanks>;
using MessagePeers = std::array<TransferCall::Peer, kMaxRanks>;

/// Fills in the rings of `view`, and returns those of messages. Rings lie in `buffers`: the `parts` again, or their
/// device buffers.
MessagePeers locate_rings(GroupView& view, const StreamLayout& layout, const InboundParts& parts,
                          const InboundParts& buffers);

}  // namespace tutti::detail
