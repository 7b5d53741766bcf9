// What NCCL's settings allow of the transports. Whatever is said in tutti's own terms comes before them.
#pragma once

#include <string>
#include <string_view>

#include "tutti/options.hpp"

namespace tutti::detail {

/// Takes the name of one of NCCL's networks as a demand for RDMA or for TCP between machines. `source` says where the
/// name came from, for messages. Throws Error for the network of a plugin that is neither.
void choose_network(Options& options, std::string_view name, const std::string& source);

/// Whether `hca` is NCCL_IB_HCA's value.
bool has_nccls_devices(const Options& options);

/// The setting that turns RDMA off, such as `NCCL_IB_DISABLE is "1"`. Empty if none does.
std::string_view rdma_ban(const Options& options);
void lift_rdma_ban(Options& options);
/// The setting that rules TCP out. Empty if none does.
std::string_view rdma_demand(const Options& options);

bool allows_shm(const Options& options);
/// Of sockets: AF_INET or AF_INET6.
bool allows_family(const Options& options, int family);

/// Whether a network that was built with `built` is the one that `wanted` would build. A map of the cabling names the
/// ranks of one communicator, so one without a map takes the paths as they are.
bool serves_network(const Options& built, const Options& wanted);

}  // namespace tutti::detail
