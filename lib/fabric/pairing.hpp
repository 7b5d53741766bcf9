// Which port to join to which between two ranks. Pure logic: both ranks compute the same answer.
#pragma once

#include <span>
#include <vector>

#include "lib/transport/nic.hpp"

namespace tutti::detail {

inline constexpr int kMaxPorts = 4;

/// A port of the lower rank and one of the higher, by index.
struct Pairing {
  int low, high;

  bool operator==(const Pairing&) const = default;
};

/// Every pairing that could work, the likeliest first. Like addresses are a hint; only a probe is proof.
std::vector<Pairing> possible_pairings(std::span<const Port> low, std::span<const Port> high);

/// Whether `pairing` shares no port with those `taken`.
bool is_free(Pairing pairing, std::span<const Pairing> taken);

/// Takes each of `candidates`, in order, that is free.
std::vector<Pairing> disjoint(std::span<const Pairing> candidates);

/// The `candidates` not yet `tried` whose ports are both still free of `proved` pairings.
std::vector<Pairing> worth_trying(std::span<const Pairing> candidates, std::span<const Pairing> tried,
                                  std::span<const Pairing> proved);

}  // namespace tutti::detail
