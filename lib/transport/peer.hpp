#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lib/transport/connection.hpp"

namespace tutti::detail {

/// How this rank reaches another. Its own entry is empty.
struct Peer {
  std::vector<std::unique_ptr<Connection>> paths;
  std::span<std::byte> mapped;  // the peer's inbound part, if kernels can write it directly
};

}  // namespace tutti::detail
