#include "lib/network/connect.hpp"

#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "lib/base/fork.hpp"
#include "lib/base/ranks.hpp"
#include "lib/bootstrap/interface.hpp"
#include "lib/bootstrap/mesh.hpp"
#include "lib/network/conduit.hpp"
#include "lib/options/transports.hpp"
#include "lib/topology/nic_selection.hpp"
#include "lib/topology/routes.hpp"
#include "lib/topology/waves.hpp"
#include "lib/transport/shm.hpp"
#include "lib/transport/tcp.hpp"

namespace tutti::detail {
namespace {

/// Where a rank is. Ranks with equal sites can pass each other a descriptor.
struct HostId {
  static HostId here() {
    utsname system{};
    uname(&system);
    std::string boot_id;
    std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot_id;
    struct stat network{};
    stat("/proc/self/ns/net", &network);
    return {FixedText<64>{system.nodename}, FixedText<40>{boot_id}, network.st_ino};
  }
  bool operator==(const HostId&) const = default;

  FixedText<64> host;
  FixedText<40> boot_id;
  std::uint64_t network_namespace = 0;
};

struct PeerInfo {
  HostId host_id;
  FixedList<Port, kMaxPorts> ports;
  PeerMap map;
  FixedText<256> port_problems;
  bool joined_by_loopback = false;
  bool shares_memory = true;
  FixedText<256> rdma_ban{};  // the setting that turns it off
};

class Builder {
 public:
  Builder(Bootstrap& bootstrap, const Region& region, const Options& options, const Log& log,
          const Inheritance* inheritance)
      : bootstrap_(bootstrap),
        region_(region),
        options_(options),
        log_(log),
        inheritance_(inheritance),
        rank_(options.rank) {
    fabric_.peers = std::vector<Peer>(static_cast<std::size_t>(options.size));
  }

  Fabric build() && {
    exchange_infos();
    connect_shm();
    connect_verbs();
    const Routes routes{fabric_.nodes, fabric_.cabling.paths};
    for (int rank = 0; rank < options_.size; ++rank) {
      fabric_.reached[rank] = routes.reached(rank);
      fabric_.peers[rank].relayed_to = routes.reached(rank) & ~graph_of(fabric_.cabling.paths)[rank];
    }
    connect_by_post();
    connect_tcp();
    lay_branches(routes);
    fabric_.shape = routes.shape();
    fabric_.table = PathTable{rank_, fabric_.peers, fabric_.nodes, fabric_.cabling.paths, routes, posted_to(rank_)};
    for (const PathInfo& path : fabric_.table.describe()) {
      log_.info("rank {}: {}", path.peer, path.text);
    }
    return std::move(fabric_);
  }

 private:
  bool allows(Transport transport) const {
    return options_.transport == transport || options_.transport == Transport::automatic;
  }

  RankSet others(int rank) const { return peers_of(rank, options_.size); }

  /// The peers that neither mapped memory nor RDMA reaches.
  RankSet beyond(int rank) const { return fabric_.nodes[rank].remote & ~fabric_.reached[rank]; }
  /// The post goes over the parent's RDMA paths.
  RankSet posted_to(int rank) const {
    const bool banned = std::ranges::any_of(infos_, [](const PeerInfo& info) { return !info.rdma_ban.view().empty(); });
    return inheritance_ && !banned ? beyond(rank) & inheritance_->posted[rank] : 0;
  }

  /// Whether `choose` gives any rank a peer. If not, all ranks skip the same rounds.
  template <class Choose>
  bool anyone_has(Choose choose) const {
    RankSet any = 0;
    for (int rank = 0; rank < options_.size; ++rank) any |= choose(rank);
    return any != 0;
  }

  PeerInfo make_info() {
    const auto address = bootstrap_.local_address();
    PeerInfo info{HostId::here(), {}, PeerMap::of(options_), {}, address && address->is_loopback()};
    info.shares_memory = allows_shm(options_);
    info.rdma_ban = FixedText<256>{rdma_ban(options_)};
    if (allows(Transport::verbs) && rdma_ban(options_).empty()) open_ports(info);
    if (const std::string_view demand = rdma_demand(options_); !demand.empty() && options_.size > 1)
      if (const std::string lack = lack_of_rdma(info); !lack.empty()) fail("{}, but this rank {}", demand, lack);
    return info;
  }

  void open_ports(PeerInfo& info) {
    NicList found = select_nics(options_, log_);
    fabric_.nics = std::move(found.nics);
    for (const auto& nic : fabric_.nics) info.ports.push_back(nic->port());
    if (info.ports.empty() && found.problems.empty()) found.problems.push_back(explain_absence(found, options_));
    info.port_problems = FixedText<256>{fmt::to_string(fmt::join(found.problems, ", "))};
  }

  /// What follows "rank 1" in a message. Empty if it has a port to use.
  static std::string lack_of_rdma(const PeerInfo& info) {
    if (!info.rdma_ban.view().empty()) return fmt::format("has RDMA turned off: {}", info.rdma_ban.view());
    if (std::ranges::any_of(info.ports, &Port::usable)) return {};
    return fmt::format("has no usable RDMA device: {}", info.port_problems.view());
  }

  void exchange_infos() {
    infos_ = bootstrap_.run_on_all([&] { return make_info(); });
    for (int rank = 0; rank < options_.size; ++rank) {
      Node& node = fabric_.nodes.emplace_back(Node{infos_[rank].ports});
      for (const int peer : Ranks{others(rank)})
        if (!infos_[peer].shares_memory || !infos_[rank].shares_memory || infos_[peer].host_id != infos_[rank].host_id)
          node.remote |= only(peer);
      fabric_.hosts.emplace_back(infos_[rank].host_id.host.view());
      if (infos_[rank].host_id == infos_[rank_].host_id) fabric_.same_machine |= only(rank);
      maps_.push_back(infos_[rank].map);
    }
    require_matching(maps_);
  }

  void connect_shm() {
    if (const RankSet far = fabric_.nodes[0].remote; far && options_.transport == Transport::shm)
      fail(
          "transport is shm, but rank {} is on another machine or in another network namespace than rank 0 ({} and {})",
          *Ranks{far}, fabric_.hosts[*Ranks{far}], fabric_.hosts[0]);
    const auto near_to = [&](int rank) { return others(rank) & ~fabric_.nodes[rank].remote; };
    if (!anyone_has(near_to)) return;
    const RankSet near = near_to(rank_);
    std::vector<Fd> sockets = connect_mesh(bootstrap_, near, Endpoint::any_unix);
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{near}) send_descriptor(sockets[peer], region_.inbound_file());
    });
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{near}) {
        Mapping inbound{receive_descriptor(sockets[peer], deadline_after(kMeshLimit)), region_.inbound().size()};
        fabric_.peers[peer].mapped = inbound.bytes();
        fabric_.peers[peer].paths.emplace_back(
            std::make_unique<ShmConnection>(std::move(sockets[peer]), std::move(inbound)));
      }
    });
  }

  void connect_verbs() {
    if (!allows(Transport::verbs)) return;
    Prober prober{bootstrap_, region_, fabric_.nics, fabric_.nodes, options_};
    fabric_.cabling = inheritance_ ? verify_again(prober, fabric_.nodes, inheritance_->paths)
                                   : find_cabling(prober, fabric_.nodes, maps_, options_);
    for (const PortPair& path : fabric_.cabling.paths) {
      for (const int rank : {path.low.rank, path.high.rank}) ++fabric_.peers[rank].rdma_paths[path.across(rank).rank];
      if (path.touches(rank_)) fabric_.peers[path.across(rank_).rank].paths.push_back(prober.take(path));
    }
    if (!fabric_.nics.empty()) keep_mappings_from_children(kVerbsFolder);
    if (inheritance_ || graph_of(fabric_.cabling.paths)[rank_] == 0) return;
    const auto passed_over = [&](const ProbeResult& probed) {
      return probed.pair.via >= 0 && probed.pair.touches(rank_) &&
             fabric_.peers[probed.pair.across(rank_).rank].paths.empty();
    };
    if (options_.opposite_paths != 0 && std::ranges::any_of(fabric_.cabling.tried, passed_over))
      log_.warn(
          "forwarded paths were asked for, but are dead or slower than relaying, which is used; run `tutti doctor`");
    for (int port = 0; port < fabric_.nodes[rank_].ports.size(); ++port) report_use({rank_, port, 0});
  }

  void report_use(const End& end) const {
    const Port& port = end.port_in(fabric_.nodes);
    const PortPairs& paths = fabric_.cabling.paths;
    const auto use = std::ranges::find_if(paths, [&](const PortPair& path) { return path.at(rank_).same_port(end); });
    if (use == paths.end()) {
      const bool answered = is_used(end, working(fabric_.cabling.explored));
      if (port.usable()) log_.warn("{} {} is unused", port.text(), answered ? "works but" : "reaches no peer and");
    } else if (const Gid& gid = use->at(rank_).gid_in(fabric_.nodes);
               options_.gid_index >= 0 && port.ethernet && !gid.pinned) {
      log_.warn("GID {} was asked for but reaches no peer over RoCE v2, so {} is used", options_.gid_index,
                port.text(gid));
    }
  }

  void report_no_rdma(int peer) const {
    const ProbeResults& results = fabric_.cabling.explored;
    const auto failed =
        std::ranges::find_if(results, [&](const ProbeResult& probed) { return probed.pair.joins(rank_, peer); });
    std::string reason = "their ports differ in link layer or kind of address";
    if (failed != results.end())
      reason = failed->worked() ? "the map leaves out the way there"
                                : failed->fault + ". Check cables, subnets, and MTUs along the way";
    for (const int rank : {peer, rank_})
      if (const std::string lack = lack_of_rdma(infos_[rank]); !lack.empty())
        reason = fmt::format("rank {} {}", rank, lack);
    if (options_.transport == Transport::verbs)
      fail("transport is verbs, but no path leads to rank {}: {}", peer, reason);
    if (const std::string_view demand = rdma_demand(options_); !demand.empty())
      fail("{}, but no RDMA path leads to rank {}: {}", demand, peer, reason);
    log_.warn("using TCP to rank {}, as no RDMA path leads there: {}", peer, reason);
  }

  void connect_by_post() {
    fabric_.uses_post = anyone_has([&](int rank) { return posted_to(rank); });
    if (!fabric_.uses_post) return;
    const Nonce drawn = bootstrap_.run_on_all(fresh_nonce).front();
    std::uint64_t tenant = 0;
    std::memcpy(&tenant, drawn.data(), sizeof tenant);
    bootstrap_.run_on_all([&] {
      const std::vector<int>& ranks = inheritance_->office_ranks;
      for (const int peer : Ranks{posted_to(rank_)})
        fabric_.peers[peer].paths.emplace_back(
            std::make_unique<Conduit>(region_, *inheritance_->office, tenant | 1, ranks[rank_], ranks[peer]));
    });
  }

  void connect_tcp() {
    const auto left_to = [&](int rank) { return beyond(rank) & ~posted_to(rank); };
    if (!anyone_has(left_to)) return;
    const RankSet rest = left_to(rank_);
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{allows(Transport::verbs) ? rest : 0}) report_no_rdma(peer);
    });
    std::vector<Fd> sockets =
        connect_mesh(bootstrap_, rest, [&] { return fabric_.tcp_address.emplace(tcp_address()); });
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{rest}) {
        auto name = fmt::format("TCP from {} to {}", Endpoint::local_end(sockets[peer]).host(), fabric_.hosts[peer]);
        fabric_.peers[peer].paths.emplace_back(
            std::make_unique<TcpConnection>(std::move(name), std::move(sockets[peer]), region_.inbound()));
      }
    });
  }

  /// Gives the proxy its part of the routes.
  void lay_branches(const Routes& routes) {
    const PortPairs& pairs = fabric_.cabling.paths;
    std::vector<Path*> own(pairs.size());
    std::array<std::size_t, kMaxRanks> seen{};
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      if (!pairs[i].touches(rank_)) continue;
      const int peer = pairs[i].across(rank_).rank;
      own[i] = &fabric_.peers[peer].paths[seen[peer]++];
      own[i]->wave = wave_of(pairs[i], rank_, options_.wave_mode, routes.shape());
    }
    for (int context = 0; context < kContexts; ++context) {
      for (const int source : Ranks{routes.reached(rank_)})
        for (const int relay : routes.relays(source, context, rank_))
          fabric_.peers[source].relays[context] |= only(relay);
      for (int source = 0; source < options_.size; ++source)
        for (const int next : routes.next_ranks(source, context, rank_))
          fabric_.peers[source].branches[context].push_back(
              {own[routes.hop(source, context, next).path], routes.branch(source, context, next)});
      for (int step = 1; step < options_.size; ++step)
        if (const int peer = (rank_ + step) % options_.size; contains(beyond(rank_), peer))
          fabric_.peers[rank_].branches[context].push_back({fabric_.peers[peer].paths.data(), {peer}});
    }
  }

  /// The interface that the user names; else the one that reached the rendezvous; else a plausible one.
  Endpoint tcp_address() const {
    if (inheritance_ && inheritance_->tcp_address) return *inheritance_->tcp_address;
    const NameList named{options_.socket_ifname};
    if (!named.is_explicit()) {
      if (std::ranges::all_of(infos_, &PeerInfo::joined_by_loopback) ||
          std::ranges::all_of(infos_, [&](const PeerInfo& info) { return info.host_id == infos_[rank_].host_id; }))
        return choose_loopback(options_);
      if (const auto address = bootstrap_.local_address();
          named.empty() && address && !address->is_loopback() && allows_family(options_, address->family()))
        return *address;
    }
    return choose_interface(options_);
  }

  Bootstrap& bootstrap_;
  const Region& region_;
  const Options& options_;
  const Log& log_;
  const Inheritance* inheritance_;
  int rank_;
  std::vector<PeerInfo> infos_;
  std::vector<PeerMap> maps_;
  Fabric fabric_;
};

}  // namespace

Inheritance::Inheritance(const Fabric& parent, std::span<const int> members) : tcp_address(parent.tcp_address) {
  const auto renumbered = [&](int rank) {
    const auto member = std::ranges::find(members, rank);
    return member == members.end() ? -1 : static_cast<int>(member - members.begin());
  };
  for (PortPair path : parent.cabling.paths) {
    path.low.rank = renumbered(path.low.rank), path.high.rank = renumbered(path.high.rank);
    path.via = renumbered(path.via);
    if (path.high.rank < path.low.rank) std::swap(path.low, path.high);
    if (path.low.rank >= 0) paths.push_back(path);
  }
}

Fabric connect_fabric(Bootstrap& bootstrap, const Region& region, const Options& options, const Log& log,
                      const Inheritance* inheritance) {
  return Builder{bootstrap, region, options, log, inheritance}.build();
}

}  // namespace tutti::detail
