#include "lib/topology/rdma.hpp"

#include <algorithm>
#include <iterator>

#include "lib/topology/manual_map.hpp"

namespace tutti::detail {
namespace {

void choose_paths(Cabling& cabling, Prober& prober, Nodes nodes, const Options& options) {
  PortPairs candidates = choose_direct(nodes, working(cabling.explored));
  std::ranges::copy(forwarding_candidates(nodes, candidates), std::back_inserter(candidates));
  cabling.tried = prober.probe(take_what_fits(nodes, candidates));

  cabling.paths = working(cabling.tried);
  if (std::erase_if(cabling.paths, [](const PortPair& path) { return path.forwarded; }) == 0) return;
  // An answer does not prove a fast path: it may have come through a neighbour's kernel.
  prober.time(cabling.tried);
  std::ranges::copy(choose_forwarded(nodes, cabling.tried, forwarded_paths_wanted(options)),
                    std::back_inserter(cabling.paths));
}

}  // namespace

Cabling find_cabling(Prober& prober, Nodes nodes, std::span<const PeerMap> maps, const Options& options) {
  Cabling cabling{explore(nodes, [&](const PortPairs& pairs) { return prober.probe(pairs); }), {}, {}};
  if (!maps.front().given()) {
    choose_paths(cabling, prober, nodes, options);
    return cabling;
  }

  cabling.tried = paths_named(maps, nodes, working(cabling.explored), options.opposite_paths);
  if (std::ranges::all_of(cabling.tried, &ProbeResult::worked)) cabling.tried = prober.probe(working(cabling.tried));
  cabling.paths = working(cabling.tried);
  const auto failed = std::ranges::find_if_not(cabling.tried, &ProbeResult::worked);
  if (failed == cabling.tried.end()) return cabling;

  const std::string fault = explain(*failed, maps);
  choose_paths(cabling, prober, nodes, options);
  fail("{}. {}", fault,
       cabling.paths.empty()
           ? "No RDMA path was found at all; run `tutti doctor`"
           : fmt::format("Unset {} to route automatically, or use these maps, which work: {}",
                         maps.front().setting.view(), format_maps(maps_of(cabling.paths, options.size))));
}

}  // namespace tutti::detail
