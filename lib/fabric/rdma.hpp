#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/fabric/pairing.hpp"
#include "lib/transport/nic.hpp"

namespace tutti::detail {

/// The ports that a rank publishes.
struct PortList {
  std::span<const Port> view() const { return std::span{ports}.first(std::min<std::size_t>(count, kMaxPorts)); }

  std::array<Port, kMaxPorts> ports{};
  std::size_t count = 0;
};

/// The proved paths to one peer, in the same order at both ends.
struct RdmaPaths {
  std::vector<std::unique_ptr<Connection>> connections;
  std::vector<int> local_ports;
  std::string first_failure;  // of a probe
};

/// Collective. Finds paths to each of `peers` by trying them: first the likeliest pairing of ports, then every other
/// pairing of the ports that are left. A path counts when a full-size write has crossed it both ways.
std::vector<RdmaPaths> find_rdma_paths(Bootstrap& bootstrap, const Region& region,
                                       std::span<const std::unique_ptr<Nic>> nics, std::span<const PortList> ports,
                                       RankSet peers);

}  // namespace tutti::detail
