#include "lib/network/subtrees.hpp"

#include "lib/network/path_table.hpp"
#include "lib/topology/waves.hpp"

namespace tutti::detail {

Subtrees make_subtrees(Attachment& attachment, const Topology& topology, const Routes& routes, WaveMode wave_mode) {
  const int rank = attachment.rank();
  const int size = attachment.size();
  const PortPairs& pairs = topology.cabling.paths;
  std::vector<Hop> hops(pairs.size());
  for (int index = 0; const PortPair& pair : pairs) {
    if (pair.touches(rank))
      hops[index] = {&attachment.make_flow(pair.across(rank).rank, link_of(pairs, index)),
                     wave_of(pair, rank, wave_mode, routes.summary()), pair.at(rank).port, pair.forwarded};
    ++index;
  }

  Subtrees subtrees(static_cast<std::size_t>(size));
  for (int source = 0; source < size; ++source)
    for (int context = 0; context < kContexts; ++context)
      for (const int next : routes.next_ranks(source, context, rank))
        subtrees[source][context].push_back(
            {hops[routes.hop(source, context, next).path], routes.subtree(source, context, next)});

  // From the next rank up, so that the first puts do not all meet at one receiver.
  for (int step = 1; step < size; ++step) {
    const int peer = (rank + step) % size;
    if (!contains(topology.nodes[rank].remote & ~routes.reached(rank), peer)) continue;
    const Subtree alone{{&attachment.make_flow(peer, 0)}, {peer}};
    for (std::vector<Subtree>& of_context : subtrees[rank]) of_context.push_back(alone);
  }
  return subtrees;
}

}  // namespace tutti::detail
