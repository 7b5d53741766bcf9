#include "lib/network/tcp_cables.hpp"

#include <algorithm>

#include "lib/topology/tcp_cabling.hpp"
#include "lib/transport/socket_nic.hpp"

namespace tutti::detail {
namespace {

bool uses_several_ports(std::span<const PortPair> paths) {
  for (const PortPair& path : paths)
    for (const PortPair& other : paths)
      for (const End& end : {path.low, path.high})
        if (other.touches(end.rank) && !other.at(end.rank).same_port(end)) return true;
  return false;
}

}  // namespace

std::optional<Port> find_tcp_cables(Bootstrap& bootstrap, const Options& options, const Log& log,
                                    const ListInterfaces& interfaces, Connections& made) {
  const int rank = options.rank;
  const std::vector offered = bootstrap.run_on_all_lists([&] {
    std::vector<Port> own;
    for (const Interface& interface : interfaces())
      if (!interface.name.empty()) own.push_back(port_of(interface));
    return own;
  });
  const std::vector nodes = with_shared_subnets(made.topology.nodes, offered);
  if (std::ranges::none_of(nodes, [](const Node& node) { return node.ports.size() > 1; })) return std::nullopt;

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
  if (!uses_several_ports(paths)) {
    const auto own = std::ranges::find_if(paths, [&](const PortPair& path) { return path.touches(rank); });
    return own == paths.end() ? std::nullopt : std::optional{own->at(rank).port_in(nodes)};
  }
  for (const PortPair& path : paths)
    if (path.touches(rank)) made.to[path.across(rank).rank].push_back(prober.take(path));
  made.nics = std::move(nics), made.topology.nodes = nodes, made.topology.cabling = {results, {}, paths};
  return std::nullopt;
}

}  // namespace tutti::detail
