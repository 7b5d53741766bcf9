// How a communicator comes onto a network. Both steps are collective.
#pragma once

#include <memory>
#include <vector>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/network/network.hpp"

namespace tutti::detail {

struct Joined {
  Network::Use network;
  Attachment::Identity identity;
};

/// Takes the largest of the `candidates` in which every rank has a node of its own, and that was built with the same
/// settings. If there is none, the ranks build a network of their own: networks never grow or merge.
Joined join_network(Bootstrap& bootstrap, std::vector<Network::Use> candidates, const Options& options, const Log& log);

/// Lets the members write each other's `region`, by their NICs or by mapping it. Nobody may do so before the next step
/// of `bootstrap` has ended.
const RegisteredMemory& share_region(Bootstrap& bootstrap, Network& network, Attachment& attachment, MemoryId id,
                                     const std::shared_ptr<Region>& region);

}  // namespace tutti::detail
