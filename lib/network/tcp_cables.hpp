// The part of set-up that chooses among a machine's interfaces for TCP.
#pragma once

#include "lib/bootstrap/mesh.hpp"
#include "lib/network/connect.hpp"

namespace tutti::detail {

/// Collective, for ranks that have no RDMA. If any has a choice of interfaces, it probes and measures them.
/// If they join all ranks, the fastest become the ports, NICs and paths of `made`.
void find_tcp_cables(Bootstrap& bootstrap, const Options& options, const Log& log, const ListInterfaces& interfaces,
                     Connections& made);

}  // namespace tutti::detail
