#pragma once

#include <array>
#include <optional>
#include <span>

#include "lib/base/socket.hpp"

namespace tutti::detail {

/// A way to call a listener.
struct Way {
  Endpoint to;
  std::optional<Endpoint> from{};
  std::string device{};  // that has `from`
};

/// Connects by the first way that answers. Each gets a `head_start` over the next, as in RFC 8305, so an earlier one
/// wins if it works, and costs little if it is silent. Throws Error with the reason of each.
Fd dial(std::span<const Way> ways, Time deadline, Clock::duration head_start = 200ms);

inline Fd connect_to(const Endpoint& address, Time deadline) { return dial(std::array{Way{address}}, deadline); }

}  // namespace tutti::detail
