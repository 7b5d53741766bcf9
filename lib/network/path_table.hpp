#pragma once

#include <span>
#include <vector>

#include "lib/network/path.hpp"
#include "lib/topology/routes.hpp"
#include "tutti/paths.hpp"

namespace tutti::detail {

/// A rank's paths as users see them. Nothing in it changes but the counters, so any thread may read it.
class PathTable {
 public:
  PathTable() = default;
  /// `peers` must outlive it.
  PathTable(int rank, std::span<const Peer> peers, Nodes nodes, std::span<const PortPair> paths, const Routes& routes,
            RankSet posted);

  const std::vector<PathInfo>& describe() const { return infos_; }
  std::vector<PathStats> stats() const;

 private:
  struct Counters {
    std::vector<const Traffic*> sent;
    const Traffic* first_hop;
  };

  /// Contexts that are relayed the same way share an entry.
  void add(PathInfo info, const Traffic& sent, const Path& first_hop);

  std::vector<PathInfo> infos_;
  std::vector<Counters> counters_;
};

}  // namespace tutti::detail
