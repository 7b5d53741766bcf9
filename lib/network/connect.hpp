#pragma once

#include <memory>
#include <vector>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/topology/topology.hpp"
#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

/// What set-up has made of a node: its devices, and its ways to the others. Each member outlives those after it.
struct Connections {
  Topology topology;
  RankSet same_machine = 0;  // as this node
  std::vector<std::unique_ptr<Nic>> nics;
  std::unique_ptr<RegisteredMemory> control;
  std::unique_ptr<MemoryTable> memories;
  /// By node, in the same order at both ends. There are none to this node itself, nor to a relayed one.
  std::vector<std::vector<VerifiedConnection>> to;
  /// By node: a socket beside the probed links, if there is a way for one.
  std::vector<Fd> out_of_band;
  std::vector<std::string> bad_cables;  // that TCP connects over, but that carry no data. All nodes have the same.
};

/// Collective. Takes the best way to each peer that `options` allows: mapped memory; RDMA, direct, forwarded or
/// relayed; then TCP.
Connections connect_nodes(Bootstrap& bootstrap, const Options& options, const Log& log);

}  // namespace tutti::detail
