#pragma once

#include <algorithm>
#include <span>

#include "lib/topology/port_pair.hpp"
#include "lib/topology/route_summary.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// The wave in which `rank` sends on `path`. It follows from which way round the ring the path leaves, not from device
/// or rank numbers, so it holds for any cabling.
inline int wave_of(const PortPair& path, int rank, WaveMode mode, const RouteSummary& shape) {
  const auto place = static_cast<std::size_t>(std::ranges::find(shape.order, rank) - shape.order.begin());
  const bool onward =
      (path.forwarded ? path.via : path.across(rank).rank) == shape.order[(place + 1) % shape.order.size()];
  switch (mode) {
    case WaveMode::two:
      return path.forwarded;
    case WaveMode::opposite_first:
      return !path.forwarded;
    case WaveMode::mixed2:  // direct traffic has the cables one way round while forwarded traffic has them the other
      return onward == path.forwarded;
    case WaveMode::strict3:  // neighbours forward in opposite directions, so no cable carries two
      return path.forwarded ? 1 + (onward == (place % 2 != 0)) : 0;
    case WaveMode::balanced32:
      break;
  }
  return 0;
}

}  // namespace tutti::detail
