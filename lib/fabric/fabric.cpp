#include "lib/fabric/fabric.hpp"

#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "lib/fabric/mesh.hpp"
#include "lib/fabric/rdma.hpp"
#include "lib/transport/shm.hpp"
#include "lib/transport/tcp.hpp"

namespace tutti::detail {
namespace {

/// Where a rank is. Ranks with equal sites can pass each other a descriptor.
struct Site {
  static Site here() {
    utsname system{};
    uname(&system);
    std::string boot_id;
    std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot_id;
    struct stat network{};
    stat("/proc/self/ns/net", &network);
    return {FixedText<64>{system.nodename}, FixedText<40>{boot_id}, network.st_ino};
  }
  bool operator==(const Site&) const = default;

  FixedText<64> host;
  FixedText<40> boot_id;
  std::uint64_t network_namespace = 0;
};

struct Card {
  Site site;
  PortList ports;
  FixedText<256> port_problems;
  bool joined_by_loopback = false;
};

class Builder {
 public:
  Builder(Bootstrap& bootstrap, const Region& region, const Options& options, const Log& log)
      : bootstrap_(bootstrap), region_(region), options_(options), log_(log), rank_(options.rank) {
    fabric_.peers.resize(static_cast<std::size_t>(options.size));
  }

  Fabric build() && {
    cards_ = bootstrap_.together([&] { return survey(); });
    if (allows(Transport::shm)) connect_shm();
    if (allows(Transport::verbs)) connect_verbs();
    if (allows(Transport::tcp)) connect_tcp();
    for (int peer = 0; peer < options_.size; ++peer)
      for (const auto& path : fabric_.peers[peer].paths) log_.info("rank {}: {}", peer, path->name());
    return std::move(fabric_);
  }

 private:
  bool allows(Transport transport) const {
    return options_.transport == transport || options_.transport == Transport::automatic;
  }

  template <class Predicate>
  RankSet unconnected(Predicate wanted) const {
    RankSet peers = 0;
    for (int peer = 0; peer < options_.size; ++peer)
      if (peer != rank_ && fabric_.peers[peer].paths.empty() && wanted(peer)) peers |= 1U << peer;
    return peers;
  }
  RankSet unconnected() const {
    return unconnected([](int) { return true; });
  }

  template <class Visit>
  void for_each(RankSet peers, Visit visit) {
    for (int peer = 0; peer < options_.size; ++peer)
      if (contains(peers, peer)) visit(peer);
  }

  Card survey() {
    const auto address = bootstrap_.local_address();
    Card card{Site::here(), {}, {}, address && address->is_loopback()};
    if (!allows(Transport::verbs)) return card;
    const NameList list{options_.hca};
    NicSurvey found = survey_nics(list);
    if (found.usable.size() > kMaxPorts) {
      if (list.is_explicit())
        fail("hca {:?} selects {} active RDMA ports; expected at most {}", options_.hca, found.usable.size(),
             kMaxPorts);
      log_.info("using the first {} of {} RDMA ports; TUTTI_HCA selects others", kMaxPorts, found.usable.size());
      found.usable.resize(kMaxPorts);
    }
    // Most machines have ports with no cable, so only one that was asked for is worth a warning.
    for (const std::string& problem : found.problems)
      list.is_explicit() ? log_.warn("{}, and is unused", problem) : log_.info("{}, and is unused", problem);
    fabric_.nics = std::move(found.usable);
    for (const auto& nic : fabric_.nics) card.ports.ports[card.ports.count++] = nic->port();
    card.port_problems = FixedText<256>{fmt::to_string(fmt::join(found.problems, ", "))};
    return card;
  }

  void connect_shm() {
    const RankSet near = unconnected([&](int peer) { return cards_[peer].site == cards_[rank_].site; });
    std::vector<Fd> sockets = connect_mesh(bootstrap_, near, Endpoint::any_unix);
    bootstrap_.together(
        [&] { for_each(near, [&](int peer) { send_descriptor(sockets[peer], region_.inbound_file()); }); });
    bootstrap_.together([&] {
      for_each(near, [&](int peer) {
        Mapping inbound{receive_descriptor(sockets[peer], deadline_after(kMeshLimit)), region_.inbound().size()};
        fabric_.peers[peer].mapped = inbound.bytes();
        fabric_.peers[peer].paths.push_back(
            std::make_unique<ShmConnection>(std::move(sockets[peer]), std::move(inbound)));
      });
      if (options_.transport != Transport::shm) return;
      for_each(unconnected(), [&](int peer) {
        fail("transport is shm, but rank {} is on another machine or in another network namespace ({} and {})", peer,
             cards_[peer].site.host.view(), cards_[rank_].site.host.view());
      });
    });
  }

  void connect_verbs() {
    const RankSet far = unconnected();
    std::vector<PortList> ports;
    ports.reserve(cards_.size());
    for (const Card& card : cards_) ports.push_back(card.ports);
    std::vector<RdmaPaths> found = find_rdma_paths(bootstrap_, region_, fabric_.nics, ports, far);
    bootstrap_.together([&] {
      std::vector<bool> used(fabric_.nics.size());
      for_each(far, [&](int peer) {
        fabric_.peers[peer].paths = std::move(found[peer].connections);
        for (const int port : found[peer].local_ports) used[port] = true;
        if (fabric_.peers[peer].paths.empty()) report_no_rdma(peer, found[peer].first_failure);
      });
      for (std::size_t port = 0; port < used.size(); ++port)
        if (!used[port] && far != unconnected())
          log_.warn("{} reaches no peer and is unused", fabric_.nics[port]->port().text());
    });
  }

  void report_no_rdma(int peer, const std::string& failure) const {
    std::string reason = failure.empty() ? "their ports differ in link layer or address family"
                                         : failure + ". Check cables, subnets, and MTUs along the way";
    bool any_device = false;
    for (const int rank : {peer, rank_}) {
      const std::string_view problems = cards_[rank].port_problems.view();
      any_device |= cards_[rank].ports.count != 0 || !problems.empty();
      if (cards_[rank].ports.count == 0)
        reason = fmt::format("rank {} has no usable RDMA device{}{}", rank, problems.empty() ? "" : ": ", problems);
    }
    if (options_.transport == Transport::verbs)
      fail("transport is verbs, but no path leads to rank {}: {}", peer, reason);
    if (any_device) log_.warn("using TCP to rank {}, as no RDMA path leads there: {}", peer, reason);
  }

  void connect_tcp() {
    const RankSet rest = unconnected();
    std::vector<Fd> sockets = connect_mesh(bootstrap_, rest, [&] { return tcp_address(); });
    bootstrap_.together([&] {
      for_each(rest, [&](int peer) {
        auto name =
            fmt::format("TCP from {} to {}", Endpoint::local_end(sockets[peer]).host(), cards_[peer].site.host.view());
        fabric_.peers[peer].paths.push_back(
            std::make_unique<TcpConnection>(std::move(name), std::move(sockets[peer]), region_.inbound()));
      });
    });
  }

  /// The interface that the user names; else the one that reached the rendezvous; else a plausible one.
  Endpoint tcp_address() const {
    const NameList named{options_.socket_ifname};
    if (!named.is_explicit()) {
      if (std::ranges::all_of(cards_, &Card::joined_by_loopback) ||
          std::ranges::all_of(cards_, [&](const Card& card) { return card.site == cards_[rank_].site; }))
        return Endpoint::loopback();
      if (const auto address = bootstrap_.local_address(); named.empty() && address && !address->is_loopback())
        return *address;
    }
    const NameList list = named.empty() ? NameList{"^docker,virbr,br-,veth"} : named;
    std::vector<Interface> interfaces = list_interfaces();
    std::ranges::stable_sort(interfaces, {}, [&](const Interface& each) { return list.place(each.name); });
    std::vector<std::string> names;
    for (const auto& [name, address] : interfaces) {
      if (list.place(name) && (list.is_explicit() || !address.is_loopback())) return address;
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    fail("socket_ifname {:?} selects no running interface; this machine has {}", options_.socket_ifname,
         fmt::join(names, ", "));
  }

  Bootstrap& bootstrap_;
  const Region& region_;
  const Options& options_;
  const Log& log_;
  int rank_;
  std::vector<Card> cards_;
  Fabric fabric_;
};

}  // namespace

Fabric connect_fabric(Bootstrap& bootstrap, const Region& region, const Options& options, const Log& log) {
  return Builder{bootstrap, region, options, log}.build();
}

}  // namespace tutti::detail
