#include "lib/network/join.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "lib/base/fixed_list.hpp"
#include "lib/base/ranks.hpp"
#include "lib/options/transports.hpp"
#include "lib/transport/shm.hpp"

namespace tutti::detail {
namespace {

constexpr int kMostOffers = 8;

struct Offer {
  NetworkId network;
  NodeId node;
};

struct Offers {
  FixedList<Offer, kMostOffers> list;  // the largest first
  std::uint64_t drawn;
};

/// Ranks that are threads of one process see each other's nodes, which only their settings and devices tell apart.
void keep_own(std::vector<Network::Use>& candidates, const Options& options) {
  std::erase_if(candidates, [&](const Network::Use& each) { return !serves_network(each->options(), options); });
  const auto erase_ambiguous = [&](auto is_doubtful) {
    const std::vector all = candidates;
    std::erase_if(candidates, [&](const Network::Use& each) {
      return std::ranges::count(all, each->id(), &Network::id) > 1 && is_doubtful(*each);
    });
  };
  erase_ambiguous([&](const Network& each) { return each.options().device != options.device; });
  erase_ambiguous([](const Network&) { return true; });
  std::ranges::sort(candidates, std::greater{},
                    [](const Network::Use& each) { return std::pair{each->topology().nodes.size(), each->id()}; });
  if (candidates.size() > kMostOffers) candidates.resize(kMostOffers);
}

/// Each rank's node in a network, if they all have one, and no two the same.
std::optional<std::vector<NodeId>> nodes_in(NetworkId network, std::span<const Offers> offers) {
  std::vector<NodeId> nodes;
  RankSet taken = 0;
  for (const Offers& each : offers) {
    const Offer* const offer = std::ranges::find(each.list, network, &Offer::network);
    if (offer == each.list.end() || offer->node.index < 0 || offer->node.index >= kMaxRanks ||
        contains(taken, offer->node.index))
      return std::nullopt;
    nodes.push_back(offer->node), taken |= only(offer->node.index);
  }
  return nodes;
}

/// The place of the first candidate that serves all ranks as far as this one can tell.
std::optional<Joined> choose(std::span<const Network::Use> candidates, std::span<const Offers> offers, int rank) {
  for (const Network::Use& network : candidates) {
    std::optional nodes = nodes_in(network->id(), offers);
    if (!nodes) continue;
    const RankSet alive = ranks_below(static_cast<int>(network->topology().nodes.size())) &
                          ~network->locked([](const Proxy& proxy) { return proxy.membership().gone(); });
    if (std::ranges::all_of(*nodes, [&](NodeId node) { return contains(alive, node.index); }))
      return Joined{network, {offers[0].drawn, std::move(*nodes), rank}};
  }
  return std::nullopt;
}

ShmConnection& shm_to(const Attachment& attachment, int peer) {
  Connection* const connection = attachment.links_to(peer)[0].connection();
  if (!connection) fail("rank {} has gone", peer);
  return static_cast<ShmConnection&>(*connection);
}

}  // namespace

Joined join_network(Bootstrap& bootstrap, std::vector<Network::Use> candidates, const Options& options,
                    const Log& log) {
  const std::vector offers = bootstrap.run_on_all([&] {
    keep_own(candidates, options);
    Offers own{};
    for (const Network::Use& each : candidates) own.list.push_back({each->id(), each->node()});
    std::memcpy(&own.drawn, fresh_nonce().data(), sizeof own.drawn);
    own.drawn = own.drawn >> 2 << 2 | 2;  // memory ids count on from it, and none may be 0
    return own;
  });
  const GroupId id = offers[0].drawn;
  if (!offers[0].list.empty()) {
    std::optional<Joined> joined;
    const std::vector choices = bootstrap.run_on_all([&] {
      joined = choose(candidates, offers, options.rank);
      return joined ? joined->network->id() : 0;
    });
    if (joined && std::ranges::count(choices, choices[0]) == options.size) return std::move(*joined);
  }
  candidates.clear();

  Connections connections = connect_nodes(bootstrap, options, log);
  Joined joined{nullptr, {id, {}, options.rank}};
  bootstrap.run_on_all([&] {
    for (int node = 0; node < options.size; ++node) joined.identity.nodes.push_back({node});
    joined.network = Network::start(id, std::move(connections), options);
  });
  return joined;
}

const RegisteredMemory& share_region(Bootstrap& bootstrap, Network& network, Attachment& attachment, MemoryId id,
                                     const std::shared_ptr<Region>& region) {
  const std::vector<NodeId>& nodes = attachment.identity().nodes;
  const RankSet remote = network.topology().nodes[network.node().index].remote;
  const RankSet peers = peers_of(attachment.rank(), attachment.size());
  RankSet near = 0;
  for (const int peer : Ranks{peers}) near |= contains(remote, nodes[peer].index) ? 0 : only(peer);

  RegisteredMemory* memory = nullptr;
  const std::vector keys = bootstrap.run_on_all([&] {
    auto made = std::make_unique<RegisteredMemory>(id, region);
    // Without the lock, since it takes milliseconds. A link's NIC never changes.
    for (const int peer : Ranks{peers})
      for (const Link& link : attachment.links_to(peer))
        if (link.is_rdma()) made->register_with(*link.nic(), link.config().port_index);
    const Fd file = region->take_file();
    return network.locked([&](const Proxy&) {
      memory = &attachment.add(std::move(made));
      for (const int peer : Ranks{near}) shm_to(attachment, peer).pass_file(id, file);
      return memory->keys();
    });
  });
  bootstrap.run_on_all([&] {
    network.locked([&](const Proxy&) {
      for (const int peer : Ranks{peers}) memory->set_keys_of(nodes[peer].index, keys[peer]);
    });
    for (const int peer : Ranks{near}) {
      const Fd file = network.locked([&](const Proxy&) { return shm_to(attachment, peer).take_file(id); });
      if (!file) fail("no descriptor arrived from rank {}; the limit on open files may be too low (`ulimit -n`)", peer);
      region->map_peer(peer, file);
    }
  });
  return *memory;
}

}  // namespace tutti::detail
