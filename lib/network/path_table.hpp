#pragma once

#include <memory>
#include <vector>

#include "lib/network/attachment.hpp"
#include "lib/topology/routes.hpp"
#include "tutti/paths.hpp"

namespace tutti::detail {

/// A communicator's paths as users see them. Nothing in it changes but the counters, which it keeps alive, so any
/// thread may read it at any time.
class PathTable {
 public:
  PathTable() = default;
  /// `topology` and `routes` are among the members.
  PathTable(const Attachment& attachment, const Topology& topology, const Routes& routes);

  const std::vector<PathInfo>& describe() const { return infos_; }
  std::vector<PathStats> stats() const;
  /// Counts traffic from now on.
  void restart() const;

 private:
  struct Counters {
    std::vector<Traffic*> sent;
    std::shared_ptr<const LinkCounters> first_hop;  // none for a tunnel
    std::uint64_t earlier_errors = 0;
  };

  void add_relayed(const Attachment& attachment, const Topology& topology, const Routes& routes, int peer);
  /// Routes that are relayed the same way share an entry.
  void add(PathInfo info, Traffic& sent, const Link* first_hop);

  std::shared_ptr<GroupTraffic> traffic_;
  std::vector<PathInfo> infos_;
  std::vector<Counters> counters_;
};

/// The place of one of `paths` among those between its two ranks, which is also that of its link.
int link_of(std::span<const PortPair> paths, int index);

}  // namespace tutti::detail
