// The text of a peer-HCA map: "1=0/2,2=0/3,3=1/3" gives, for each peer, the local device of each path.
#pragma once

#include <array>
#include <span>
#include <string>

#include "lib/base/fixed_list.hpp"
#include "lib/base/text.hpp"
#include "tutti/detail/protocol/layout.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// Of a rank; also the most paths to one peer.
inline constexpr int kMaxPorts = 4;

/// One rank's map.
struct PeerMap {
  using Devices = FixedList<int, kMaxPorts>;

  /// Throws Error, quoting the entry at fault, if the options hold a map that is malformed for this rank.
  static PeerMap of(const Options& options);

  bool given() const { return !setting.view().empty(); }
  /// "2=0/3", or "2=none" for a peer with no path of its own.
  std::string entry(int peer) const;

  FixedText<32> setting;  // the variable or member that it came from
  std::array<Devices, kMaxRanks> peers{};
};

/// All ranks' maps, as TUTTI_PEER_HCA_MAPS takes them.
std::string format_maps(std::span<const PeerMap> maps);

/// Throws Error unless all ranks or none have a map, and the two ends of each pair give the same number of paths.
void require_matching(std::span<const PeerMap> maps);

}  // namespace tutti::detail
