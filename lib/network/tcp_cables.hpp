// The part of set-up that chooses among a machine's interfaces for TCP.
#pragma once

#include <optional>

#include "lib/bootstrap/mesh.hpp"
#include "lib/network/connect.hpp"

namespace tutti::detail {

/// Collective, for ranks that have no RDMA. If any has a choice of interfaces, it probes and measures them.
///
/// Where a rank is to use several, they become the ports, NICs and paths of `made`. Where each is to use one, there is
/// nothing to fail over to, and it only returns this rank's.
std::optional<Port> find_tcp_cables(Bootstrap& bootstrap, const Options& options, const Log& log,
                                    const ListInterfaces& interfaces, Connections& made);

}  // namespace tutti::detail
