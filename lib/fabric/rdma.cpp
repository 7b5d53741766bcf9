#include "lib/fabric/rdma.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "lib/system/fork.hpp"

namespace tutti::detail {
namespace {

/// Far longer than a queue pair takes to run out of retries.
constexpr Seconds kProbeLimit = 10s;

/// A value for each peer and pairing.
template <class T>
struct ByPairing {
  T& at(int peer, Pairing pairing) { return values[peer][pairing.low][pairing.high]; }

  T values[kMaxRanks][kMaxPorts][kMaxPorts]{};
};

struct Probe {
  int peer;
  Pairing pairing;
  std::unique_ptr<RdmaConnection> connection;
};

int local_port(const Probe& probe, int rank) { return rank < probe.peer ? probe.pairing.low : probe.pairing.high; }
int remote_port(const Probe& probe, int rank) { return rank < probe.peer ? probe.pairing.high : probe.pairing.low; }

/// Writes a whole slot on every connection, and waits until each has an answer or has given up.
ByPairing<bool> write_on_each(std::span<Probe> probes, const Region& region, int rank, int size) {
  const std::uint32_t slot = slot_offset(0, 0, rank, size);
  for (Probe& probe : probes)
    probe.connection->post({region.outbound().subspan(slot, kSlotBytes), slot, heartbeat_cell(rank), 1});
  ByPairing<bool> crossed;
  const Time deadline = deadline_after(kProbeLimit);
  for (Probe& probe : probes) {
    Connection& connection = *probe.connection;
    while (connection.progress(), !connection.delivered() && !connection.broken() && Clock::now() < deadline)
      std::this_thread::sleep_for(100us);
    crossed.at(probe.peer, probe.pairing) = connection.delivered();
  }
  return crossed;
}

/// Collective. Returns, for each probe, whether it worked at both ends.
std::vector<bool> run_probes(Bootstrap& bootstrap, const Region& region, std::span<const std::unique_ptr<Nic>> nics,
                             std::span<const PortList> ports, std::span<Probe> probes) {
  const int rank = bootstrap.rank();
  auto addresses = bootstrap.together([&] {
    ByPairing<QueuePairAddress> mine;
    for (Probe& probe : probes) {
      probe.connection = nics[local_port(probe, rank)]->open(region, rank);
      mine.at(probe.peer, probe.pairing) = probe.connection->address();
    }
    return mine;
  });
  bootstrap.together([&] {
    // In parallel, since each address that is not there costs a second.
    std::vector<std::future<void>> connecting;
    connecting.reserve(probes.size());
    for (Probe& probe : probes)
      connecting.push_back(std::async(std::launch::async, [&] {
        probe.connection->connect(ports[probe.peer].ports[remote_port(probe, rank)],
                                  addresses[probe.peer].at(rank, probe.pairing));
      }));
    for (auto& each : connecting) each.get();
  });
  auto crossed = bootstrap.together([&] { return write_on_each(probes, region, rank, bootstrap.size()); });
  std::vector<bool> worked;
  for (const Probe& probe : probes)
    worked.push_back(crossed[rank].at(probe.peer, probe.pairing) && crossed[probe.peer].at(rank, probe.pairing));
  return worked;
}

}  // namespace

std::vector<RdmaPaths> find_rdma_paths(Bootstrap& bootstrap, const Region& region,
                                       std::span<const std::unique_ptr<Nic>> nics, std::span<const PortList> ports,
                                       RankSet peers) {
  const int rank = bootstrap.rank();
  std::vector<RdmaPaths> paths(ports.size());
  std::vector<std::vector<Pairing>> proved(ports.size());
  for (const bool first_round : {true, false}) {
    std::vector<Probe> probes;
    for (int peer = 0; peer < bootstrap.size(); ++peer) {
      if (!contains(peers, peer)) continue;
      const std::vector possible =
          possible_pairings(ports[std::min(rank, peer)].view(), ports[std::max(rank, peer)].view());
      const std::vector likeliest = disjoint(possible);
      for (const Pairing pairing : first_round ? likeliest : worth_trying(possible, likeliest, proved[peer]))
        probes.push_back({peer, pairing, nullptr});
    }
    const std::vector worked = run_probes(bootstrap, region, nics, ports, probes);
    for (std::size_t i = 0; i < probes.size(); ++i) {
      auto& [peer, pairing, connection] = probes[i];
      if (worked[i] && is_free(pairing, proved[peer])) {
        proved[peer].push_back(pairing);
        paths[peer].local_ports.push_back(local_port(probes[i], rank));
        paths[peer].connections.push_back(std::move(connection));
      } else if (!worked[i] && paths[peer].first_failure.empty()) {
        paths[peer].first_failure = fmt::format("{}: {}", connection->name(),
                                                connection->broken() ? connection->fault() : "it works one way only");
      }
    }
  }
  if (!nics.empty()) keep_mappings_from_children("/dev/infiniband/");
  return paths;
}

}  // namespace tutti::detail
