#include "lib/options/transports.hpp"

#include <tuple>

#include "lib/base/text.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {

void choose_network(Options& options, std::string_view name, const std::string& source) {
  // IBext is HPC-X's plugin, and Mesh the one for machines cabled to each other. Both run on verbs.
  const bool is_rdma = equal_words(name, "IB") || equal_words(name.substr(0, 5), "IBext") || equal_words(name, "Mesh");
  if (!is_rdma && !equal_words(name, "Socket")) fail("tutti loads no network plugin; expected IB or Socket");
  options.environment.network = source;
  options.environment.network_is_rdma = is_rdma;
}

bool has_nccls_devices(const Options& options) {
  return setting_of(options, "hca", options.hca).starts_with("NCCL_IB_HCA");
}

std::string_view rdma_ban(const Options& options) {
  // On a ring, where NCCL cannot use RDMA, people turn NCCL's off and name devices for the library that can.
  const bool names_devices = (!options.hca.empty() && !has_nccls_devices(options)) || !options.peer_hca_map.empty() ||
                             !options.peer_hca_maps.empty();
  const Environment& nccl = options.environment;
  if (options.transport != Transport::automatic || names_devices) return {};
  return !nccl.rdma_disabled.empty() || nccl.network_is_rdma ? nccl.rdma_disabled : nccl.network;
}

void lift_rdma_ban(Options& options) {
  options.environment.rdma_disabled.clear();
  if (!options.environment.network_is_rdma) options.environment.network.clear();
}

std::string_view rdma_demand(const Options& options) {
  if (options.transport != Transport::automatic || !options.environment.network_is_rdma) return {};
  return options.environment.network;
}

bool allows_shm(const Options& options) {
  if (options.transport != Transport::automatic) return options.transport == Transport::shm;
  // NCCL_SHM_DISABLE leaves NCCL its peer-to-peer transport, which in tutti is part of this one.
  const bool is_peer_to_peer = options.device.platform != Device::Platform::host && options.memory == Memory::device;
  return is_peer_to_peer || !options.environment.shm_disabled;
}

bool serves_network(const Options& built, const Options& wanted) {
  const auto settings = [](const Options& each) {
    const Environment& nccl = each.environment;
    return std::tuple{each.transport,       each.hca,
                      each.socket_ifname,   each.gid_index,
                      each.traffic_class,   each.opposite_paths,
                      each.forward_window,  each.wave_mode,
                      each.proxy_cores,     each.reconnect_timeout,
                      allows_shm(each),     nccl.network.empty(),
                      nccl.network_is_rdma, nccl.rdma_disabled.empty(),
                      nccl.socket_family,   nccl.roce_version,
                      nccl.service_level};
  };
  const auto maps = [](const Options& each) { return std::pair{each.peer_hca_map, each.peer_hca_maps}; };
  return settings(built) == settings(wanted) && (maps(built) == maps(wanted) || maps(wanted) == maps(Options{}));
}

bool allows_family(const Options& options, int family) {
  return options.environment.socket_family == 0 || options.environment.socket_family == family;
}

}  // namespace tutti::detail
