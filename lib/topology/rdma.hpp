#pragma once

#include <span>

#include "lib/topology/probe.hpp"

namespace tutti::detail {

/// What set-up learned of the RDMA fabric. It is the same on all ranks.
struct Cabling {
  ProbeResults explored;  // pairs of ports that might have shared a cable or a switch
  ProbeResults tried;     // the direct paths again, and forwarded ones
  PortPairs paths;
};

/// How many paths to take between two ranks whose neighbours forward.
inline int forwarded_paths_wanted(const Options& options) {
  if (options.opposite_paths != 0) return options.opposite_paths;
  return options.wave_mode == WaveMode::balanced32 ? 4 : 2;
}

/// Collective. Settles on the paths that `maps` name, if they are given, and else on the best that it finds. The prober
/// then holds their connections. Throws Error, alike on all ranks, if a map names a path that does not work.
Cabling find_cabling(Prober& prober, Nodes nodes, std::span<const PeerMap> maps, const Options& options);

}  // namespace tutti::detail
