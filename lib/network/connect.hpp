#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/network/path.hpp"
#include "lib/network/path_table.hpp"
#include "lib/network/post_office.hpp"
#include "lib/topology/rdma.hpp"
#include "lib/topology/route_summary.hpp"
#include "lib/transport/nic.hpp"

namespace tutti::detail {

/// A rank's devices and its ways to every peer, with what all ranks know of the whole.
struct Fabric {
  std::vector<std::unique_ptr<Nic>> nics;
  std::vector<Peer> peers;  // by rank, as are the next two
  std::vector<std::string> hosts;
  std::vector<Node> nodes;
  RankSet same_machine = 0;  // as this rank
  Cabling cabling;
  Graph reached{};         // over RDMA, with relays
  bool uses_post = false;  // between any two ranks
  std::optional<Endpoint> tcp_address;
  RouteSummary shape;
  PathTable table;
};

/// What a split knows of the fabric beforehand, in its own ranks.
struct Inheritance {
  /// Takes over the paths between `members`, which are ranks of `parent`.
  Inheritance(const Fabric& parent, std::span<const int> members);

  PortPairs paths;
  std::optional<Endpoint> tcp_address;
  /// For ranks that only others join: whom each can reach by post, and the number by which the office knows it.
  PostOffice* office = nullptr;
  Graph posted{};
  std::vector<int> office_ranks;
};

/// Collective. Takes the best way to each peer that `options` allows: mapped memory; RDMA, direct, forwarded or
/// relayed; for a split, the post; then TCP.
Fabric connect_fabric(Bootstrap& bootstrap, const Region& region, const Options& options, const Log& log,
                      const Inheritance* inheritance = nullptr);

}  // namespace tutti::detail
