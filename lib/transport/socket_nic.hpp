// A network interface in the role of a NIC. So cables that carry only TCP are probed, routed over and failed over by
// the same code as those that carry RDMA.
#pragma once

#include <memory>

#include "lib/bootstrap/acceptor.hpp"
#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

Port port_of(const Interface& interface);

/// Its connections land peers' puts in `memories`, and admit only peers that prove `own`'s secret.
std::unique_ptr<Nic> make_socket_nic(const Port& port, Identity own, const MemoryTable& memories);

}  // namespace tutti::detail
