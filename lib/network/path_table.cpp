#include "lib/network/path_table.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

PathInfo::End describe_end(const End& end, Nodes nodes) {
  return {std::string{end.port_in(nodes).name.view()}, end.gid_in(nodes).text(), end.gid_in(nodes).index};
}

PathInfo describe_path(const PortPair& pair, const Path& path, int rank, Nodes nodes) {
  PathInfo info{.peer = pair.across(rank).rank,
                .kind = pair.forwarded ? PathKind::forwarded : PathKind::direct,
                .local = describe_end(pair.at(rank), nodes),
                .remote = describe_end(pair.across(rank), nodes),
                .mtu = pair.mtu,
                .text = path.connection->name()};
  if (pair.via >= 0) info.via = {pair.via};
  if (pair.forwarded) info.text += info.via.empty() ? ", forwarded" : ", forwarded by " + name_ranks(info.via);
  return info;
}

}  // namespace

PathTable::PathTable(int rank, std::span<const Peer> peers, Nodes nodes, std::span<const PortPair> paths,
                     const Routes& routes, RankSet posted) {
  for (const int peer : Ranks{peers_of(rank, static_cast<int>(peers.size()))}) {
    auto path = peers[peer].paths.begin();
    if (!contains(routes.reached(rank), peer)) {
      const PathKind remote = contains(posted, peer) ? PathKind::relayed : PathKind::tcp;
      const PathKind kind = peers[peer].mapped.empty() ? remote : PathKind::shm;
      add({.peer = peer, .kind = kind, .text = path->connection->name()}, *path->traffic, *path);
      continue;
    }
    for (const PortPair& pair : paths)
      if (pair.joins(rank, peer)) add(describe_path(pair, *path, rank, nodes), *path->traffic, *path), ++path;

    for (int context = 0; context < kContexts && peers[peer].paths.empty(); ++context) {
      const std::vector relays = routes.relays(rank, context, peer);
      const auto& branches = peers[rank].branches[context];
      const Path& first =
          *std::ranges::find(branches, relays[0], [](const Subtree& each) { return each.ranks[0]; })->path;
      PathInfo info = describe_path(paths[routes.hop(rank, context, relays[0]).path], first, rank, nodes);
      info.peer = peer, info.kind = PathKind::relayed, info.via = relays;
      info.text = fmt::format("relayed by {}, starting with {}", name_ranks(relays), info.text);
      add(std::move(info), peers[peer].relayed[context], first);
    }
  }
}

void PathTable::add(PathInfo info, const Traffic& sent, const Path& first_hop) {
  const auto same = std::ranges::find_if(infos_, [&](const PathInfo& other) {
    return info.kind == PathKind::relayed && other.peer == info.peer && other.text == info.text;
  });
  if (same != infos_.end()) return counters_[same - infos_.begin()].sent.push_back(&sent);
  infos_.push_back(std::move(info));
  counters_.push_back({{&sent}, first_hop.traffic.get()});
}

std::vector<PathStats> PathTable::stats() const {
  std::vector<PathStats> all;
  for (const Counters& counters : counters_) {
    PathStats& stats =
        all.emplace_back(PathStats{.errors = counters.first_hop->errors.read(), .up = !counters.first_hop->down});
    for (const Traffic* sent : counters.sent) stats.bytes += sent->bytes.read(), stats.writes += sent->writes.read();
  }
  return all;
}

}  // namespace tutti::detail
