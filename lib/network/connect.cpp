#include "lib/network/connect.hpp"

#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>

#include "lib/base/fork.hpp"
#include "lib/base/ranks.hpp"
#include "lib/base/system_file.hpp"
#include "lib/bootstrap/interface.hpp"
#include "lib/bootstrap/mesh.hpp"
#include "lib/network/tcp_cables.hpp"
#include "lib/options/transports.hpp"
#include "lib/topology/nic_selection.hpp"
#include "lib/topology/routes.hpp"
#include "lib/transport/control_region.hpp"
#include "lib/transport/shm.hpp"
#include "lib/transport/tcp.hpp"

namespace tutti::detail {
namespace {

/// Where a rank is. Ranks with equal ids can pass each other a descriptor.
struct HostId {
  static HostId here() {
    utsname system{};
    uname(&system);
    std::string boot_id;
    open_if_there("/proc/sys/kernel/random/boot_id") >> boot_id;
    struct stat network{};
    stat("/proc/thread-self/ns/net", &network);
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
  Builder(Bootstrap& bootstrap, const Options& options, const Log& log)
      : bootstrap_(bootstrap), options_(options), log_(log), rank_(options.rank) {}

  Connections build() && {
    exchange_infos();
    connect_shm();
    connect_verbs();
    follow_routes();
    connect_tcp();
    if (!topology_.cabling.paths.empty())
      made_.out_of_band = try_mesh(bootstrap_, reached_[rank_], [&] { return tcp_interfaces(); });
    return std::move(made_);
  }

 private:
  bool allows(Transport transport) const {
    return options_.transport == transport || options_.transport == Transport::automatic;
  }

  RankSet others(int rank) const { return peers_of(rank, options_.size); }

  void follow_routes() {
    bootstrap_.run_on_all([&] {
      const Routes routes{topology_.nodes, topology_.cabling.paths};
      for (int rank = 0; rank < options_.size; ++rank) reached_[rank] = routes.reached(rank);
    });
  }

  /// The peers that neither mapped memory nor a route reaches.
  RankSet beyond(int rank) const { return topology_.nodes[rank].remote & ~reached_[rank]; }

  /// Whether `choose` gives any rank a peer. If not, all ranks skip the same rounds.
  template <class Choose>
  bool anyone_has(Choose choose) const {
    RankSet any = 0;
    for (int rank = 0; rank < options_.size; ++rank) any |= choose(rank);
    return any != 0;
  }

  void make_control_memory() {
    control_ = std::make_shared<ControlRegion>(options_.size);
    control_file_ = control_->take_file();
    made_.control = std::make_unique<RegisteredMemory>(kControlMemory, control_);
    made_.memories = std::make_unique<MemoryTable>();
    made_.memories->add(kControlMemory, control_->inbound());
    made_.to.resize(static_cast<std::size_t>(options_.size)), made_.out_of_band.resize(made_.to.size());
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
    made_.nics = std::move(found.nics);
    for (const auto& nic : made_.nics) info.ports.push_back(nic->port());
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
    infos_ = bootstrap_.run_on_all([&] { return make_control_memory(), make_info(); });
    for (int rank = 0; rank < options_.size; ++rank) {
      Node& node = topology_.nodes.emplace_back(Node{infos_[rank].ports});
      for (const int peer : Ranks{others(rank)})
        if (!infos_[peer].shares_memory || !infos_[rank].shares_memory || infos_[peer].host_id != infos_[rank].host_id)
          node.remote |= only(peer);
      topology_.hosts.emplace_back(infos_[rank].host_id.host.view());
      if (infos_[rank].host_id == infos_[rank_].host_id) made_.same_machine |= only(rank);
      maps_.push_back(infos_[rank].map);
    }
    require_matching(maps_);
  }

  void connect_shm() {
    if (const RankSet far = topology_.nodes[0].remote; far && options_.transport == Transport::shm)
      fail(
          "transport is shm, but rank {} is on another machine or in another network namespace than rank 0 ({} and {})",
          *Ranks{far}, topology_.hosts[*Ranks{far}], topology_.hosts[0]);
    const auto near_to = [&](int rank) { return others(rank) & ~topology_.nodes[rank].remote; };
    if (!anyone_has(near_to)) return;
    const RankSet near = near_to(rank_);
    std::vector<Fd> sockets =
        connect_mesh(bootstrap_, near, [] { return std::vector{Interface::alone(Endpoint::any_unix())}; });
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{near}) send_file(sockets[peer], kControlMemory, control_file_);
    });
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{near}) {
        const std::optional passed = receive_file(sockets[peer]);
        if (!passed || !passed->file)
          fail("no descriptor arrived; the limit on open files may be too low (`ulimit -n`)");
        control_->map_peer(peer, passed->file);
        made_.to[peer].push_back({std::make_unique<ShmConnection>(std::move(sockets[peer]), control_->mapped(peer))});
      }
    });
  }

  void connect_verbs() {
    if (!allows(Transport::verbs)) return;
    Prober prober{bootstrap_, *made_.control, made_.nics, topology_.nodes, options_};
    topology_.cabling = find_cabling(prober, topology_.nodes, maps_, options_);
    for (const PortPair& path : topology_.cabling.paths)
      if (path.touches(rank_)) made_.to[path.across(rank_).rank].push_back(prober.take(path));
    if (!made_.nics.empty()) keep_mappings_from_children(kVerbsFolder);
    if (graph_of(topology_.cabling.paths)[rank_] == 0) return;
    const auto passed_over = [&](const ProbeResult& probed) {
      return probed.pair.via >= 0 && probed.pair.touches(rank_) && made_.to[probed.pair.across(rank_).rank].empty();
    };
    if (options_.opposite_paths != 0 && std::ranges::any_of(topology_.cabling.tried, passed_over))
      log_.warn(
          "forwarded paths were asked for, but are dead or slower than relaying, which is used; run `tutti doctor`");
    for (int port = 0; port < topology_.nodes[rank_].ports.size(); ++port) report_use({rank_, port, 0});
  }

  void report_use(const End& end) const {
    const Port& port = end.port_in(topology_.nodes);
    const PortPairs& paths = topology_.cabling.paths;
    const auto use = std::ranges::find_if(paths, [&](const PortPair& path) { return path.at(rank_).same_port(end); });
    if (use == paths.end()) {
      const bool answered = is_used(end, working(topology_.cabling.explored));
      if (port.usable()) log_.warn("{} {} is unused", port.text(), answered ? "works but" : "reaches no peer and");
    } else if (const Gid& gid = use->at(rank_).gid_in(topology_.nodes);
               options_.gid_index >= 0 && port.ethernet && !gid.pinned) {
      log_.warn("GID {} was asked for but reaches no peer, so {} is used", options_.gid_index, port.text(gid));
    }
  }

  void report_no_rdma(int peer) const {
    const ProbeResults& results = topology_.cabling.explored;
    const auto failed =
        std::ranges::find_if(results, [&](const ProbeResult& probed) { return probed.pair.joins(rank_, peer); });
    std::string reason =
        "their ports differ in link layer, kind of address or RoCE version. NCCL_IB_ROCE_VERSION_NUM sets the last";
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

  void connect_tcp() {
    if (!anyone_has([&](int rank) { return beyond(rank); })) return;
    const RankSet rest = beyond(rank_);
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{allows(Transport::verbs) ? rest : 0}) report_no_rdma(peer);
    });
    const ListInterfaces interfaces = [&] { return tcp_interfaces(); };
    if (may_probe_interfaces()) {
      find_tcp_cables(bootstrap_, options_, log_, interfaces, made_);
      if (!topology_.cabling.paths.empty()) return follow_routes();
    }
    std::vector<Fd> sockets = connect_mesh(bootstrap_, rest, interfaces);
    bootstrap_.run_on_all([&] {
      for (const int peer : Ranks{rest}) {
        extend_keep_alive(sockets[peer], options_.reconnect_timeout);
        auto name = fmt::format("TCP from {} to {}", Endpoint::local_end(sockets[peer]).host(), topology_.hosts[peer]);
        made_.to[peer].push_back(
            {std::make_unique<TcpConnection>(std::move(name), std::move(sockets[peer]), *made_.memories)});
      }
    });
  }

  /// A node's ports are of one kind, and lead only to other machines.
  bool may_probe_interfaces() const {
    for (int rank = 0; rank < options_.size; ++rank) {
      if (std::ranges::any_of(infos_[rank].ports, &Port::usable)) return false;
      for (const int peer : Ranks{topology_.nodes[rank].remote})
        if (infos_[peer].host_id == infos_[rank].host_id) return false;
    }
    return true;
  }

  /// The interfaces that the user names; else the one that reached the rendezvous, and then all that are plausible.
  std::vector<Interface> tcp_interfaces() const {
    const NameList named{options_.socket_ifname};
    if (!named.is_explicit() &&
        (std::ranges::all_of(infos_, &PeerInfo::joined_by_loopback) ||
         std::ranges::all_of(infos_, [&](const PeerInfo& info) { return info.host_id == infos_[rank_].host_id; })))
      return {Interface::alone(choose_loopback(options_))};
    const std::optional proven = bootstrap_.local_address();
    if (!named.empty() || !proven || proven->is_loopback() || !allows_family(options_, proven->family()))
      return choose_interfaces(options_);
    std::vector all = choose_interfaces(options_, proven);
    const auto is_proven = [&](const Interface& each) { return each.address.host() == proven->host(); };
    if (std::ranges::none_of(all, is_proven)) all.push_back(Interface::alone(*proven));
    std::ranges::stable_partition(all, is_proven);
    return all;
  }

  Bootstrap& bootstrap_;
  const Options& options_;
  const Log& log_;
  int rank_;
  std::vector<PeerInfo> infos_;
  std::vector<PeerMap> maps_;
  Graph reached_{};  // over probed paths, with relays
  std::shared_ptr<Region> control_;
  Fd control_file_;
  Connections made_;
  Topology& topology_ = made_.topology;
};

}  // namespace

Connections connect_nodes(Bootstrap& bootstrap, const Options& options, const Log& log) {
  return Builder{bootstrap, options, log}.build();
}

}  // namespace tutti::detail
