#include "lib/network/tcp_cables.hpp"

#include "lib/bootstrap/interface.hpp"
#include "lib/topology/tcp_cabling.hpp"
#include "lib/transport/socket_nic.hpp"

namespace tutti::detail {
namespace {

/// Whether any rank might do better than by the address that it offered first.
bool has_choice(Nodes nodes, std::span<const std::vector<Port>> offered) {
  for (std::size_t rank = 0; rank < nodes.size(); ++rank)
    for (const Port& port : nodes[rank].ports)
      if (port.name != offered[rank].front().name) return true;
  return false;
}

}  // namespace

void find_tcp_cables(Bootstrap& bootstrap, const Options& options, const Log& log, const ListInterfaces& interfaces,
                     Connections& made) {
  const int rank = options.rank;
  const std::vector offered = bootstrap.run_on_all_lists([&] {
    std::vector<Port> own;
    const bool are_named = NameList{options.socket_ifname}.is_explicit();
    for (const Interface& interface : interfaces()) {
      own.push_back(port_of(interface));
      own.back().up = !interface.name.empty() && (are_named || is_wired(interface));
    }
    return own;
  });
  const std::vector nodes = with_shared_subnets(made.topology.nodes, offered);
  if (!has_choice(nodes, offered)) return;

  std::vector<std::unique_ptr<Nic>> nics;
  for (const Port& port : nodes[rank].ports)
    nics.push_back(make_socket_nic(port, {{.rank = rank, .size = options.size}, bootstrap.secret()}, *made.memories));
  Prober prober{bootstrap, *made.control, nics, nodes, options};
  ProbeResults results = prober.probe(pairs_on_subnets(nodes));
  prober.measure_rates(results);
  for (const auto& probed : results) {
    const PortPair& pair = probed.pair;
    if (probed.fault.find(kNoAnswer) != std::string::npos) {
      made.bad_cables.push_back(
          fmt::format("between ranks {} and {} only small packets pass: {}. Give both ends the same MTU", pair.low.rank,
                      pair.high.rank, probed.fault));
      if (pair.touches(rank)) log.warn("{}", made.bad_cables.back());
    } else if (pair.touches(rank) && probed.bytes_per_second != 0) {
      log.info("{} carries {:.3g} Gb/s", pair.at(rank).text(nodes), probed.bytes_per_second * 8e-9);
    }
  }

  const PortPairs paths = choose_fastest(nodes, results);
  if (paths.empty()) return;
  for (const PortPair& path : paths)
    if (path.touches(rank)) made.to[path.across(rank).rank].push_back(prober.take(path));
  made.nics = std::move(nics), made.topology.nodes = nodes, made.topology.cabling = {results, {}, paths};
}

}  // namespace tutti::detail
