#pragma once

#include <cstdint>

namespace tutti::detail {

/// A device as AMD's kernel driver knows it. Any that is not AMD's counts as node 0, the host.
struct SdmaNode {
  std::uint32_t id = 0;
  /// Whether the engines that are meant for the host's link may also serve a peer.
  bool may_use_pcie_engines = true;
};

}  // namespace tutti::detail
