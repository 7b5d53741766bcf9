#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/transport/nic.hpp"
#include "lib/transport/peer.hpp"

namespace tutti::detail {

/// A rank's devices and its connections to every peer.
struct Fabric {
  std::vector<std::unique_ptr<Nic>> nics;
  std::vector<Peer> peers;  // by rank
};

/// Collective. Takes the best way to each peer that `options` allows: mapped memory, then RDMA, then TCP.
Fabric connect_fabric(Bootstrap& bootstrap, const Region& region, const Options& options, const Log& log);

}  // namespace tutti::detail
