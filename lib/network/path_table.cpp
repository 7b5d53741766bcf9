#include "lib/network/path_table.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

PathInfo::End describe_end(const End& end, Nodes nodes) {
  return {std::string{end.port_in(nodes).name.view()}, end.gid_in(nodes).text(), end.gid_in(nodes).index};
}

PathInfo describe_path(const PortPair& pair, const Link& link, int rank, Nodes nodes) {
  PathInfo info{.peer = pair.across(rank).rank,
                .kind = kind_of(nodes, pair),
                .local = describe_end(pair.at(rank), nodes),
                .remote = describe_end(pair.across(rank), nodes),
                .mtu = pair.mtu,
                .text = link.name()};
  if (pair.via >= 0) info.via = {pair.via};
  if (pair.forwarded) info.text += info.via.empty() ? ", forwarded" : ", forwarded by " + name_ranks(info.via);
  return info;
}

}  // namespace

int link_of(std::span<const PortPair> paths, int index) {
  const auto is_alike = [&](const PortPair& each) { return each.joins(paths[index].low.rank, paths[index].high.rank); };
  return static_cast<int>(std::ranges::count_if(paths.first(static_cast<std::size_t>(index)), is_alike));
}

PathTable::PathTable(const Attachment& attachment, const Topology& topology, const Routes& routes)
    : traffic_(attachment.traffic()) {
  const int rank = attachment.rank();
  for (const int peer : Ranks{peers_of(rank, attachment.size())}) {
    const std::deque<Link>& links = attachment.links_to(peer);
    auto& sent = (*traffic_)[peer].by_path;
    if (links.empty() && contains(routes.reached(rank), peer)) {
      add_relayed(attachment, topology, routes, peer);
    } else if (links.empty()) {
      add({.peer = peer, .kind = PathKind::relayed, .text = "relayed by ranks outside this communicator"}, sent[0],
          nullptr);
    } else if (links[0].is_fixed()) {
      const PathKind kind = contains(topology.nodes[rank].remote, peer) ? PathKind::tcp : PathKind::shm;
      add({.peer = peer, .kind = kind, .text = links[0].name()}, sent[0], &links[0]);
    }
    for (std::size_t link = 0; const PortPair& pair : topology.cabling.paths)
      if (pair.joins(rank, peer))
        add(describe_path(pair, links[link], rank, topology.nodes), sent[link], &links[link]), ++link;
  }
}

void PathTable::add_relayed(const Attachment& attachment, const Topology& topology, const Routes& routes, int peer) {
  const int rank = attachment.rank();
  const std::size_t first = counters_.size();
  for (int route = 0; route < kRoutes; ++route) {
    const std::vector relays = routes.relays(rank, route, peer);
    const int path = routes.hop(rank, route, relays[0]).path;
    const Link& link = attachment.links_to(relays[0])[link_of(topology.cabling.paths, path)];
    PathInfo info = describe_path(topology.cabling.paths[path], link, rank, topology.nodes);
    info.peer = peer, info.kind = PathKind::relayed, info.via = relays;
    info.text = fmt::format("relayed by {}, starting with {}", name_ranks(relays), info.text);
    add(std::move(info), (*traffic_)[peer].relayed[route], &link);
  }
  counters_[first].sent.push_back((*traffic_)[peer].by_path.data());  // messages and users' puts, in the tunnel
}

void PathTable::add(PathInfo info, Traffic& sent, const Link* first_hop) {
  const auto same = std::ranges::find_if(infos_, [&](const PathInfo& other) {
    return info.kind == PathKind::relayed && other.peer == info.peer && other.text == info.text;
  });
  if (same != infos_.end()) return counters_[same - infos_.begin()].sent.push_back(&sent);
  infos_.push_back(std::move(info));
  counters_.push_back(
      {{&sent}, first_hop ? first_hop->counters() : nullptr, first_hop ? first_hop->counters()->errors.load() : 0});
}

std::vector<PathStats> PathTable::stats() const {
  std::vector<PathStats> all;
  for (const auto& [sent, first_hop, earlier_errors] : counters_) {
    PathStats& stats = all.emplace_back(
        PathStats{.errors = first_hop ? first_hop->errors - earlier_errors : 0, .up = !first_hop || !first_hop->down});
    for (const Traffic* each : sent) {
      stats.bytes += each->bytes.read(), stats.writes += each->writes.read();
      stats.bytes_given += each->bytes_given.read();
    }
  }
  return all;
}

void PathTable::restart() const {
  for (const Counters& counters : counters_)
    for (Traffic* sent : counters.sent) sent->restart();
}

}  // namespace tutti::detail
