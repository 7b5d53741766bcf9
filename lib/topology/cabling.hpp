// Which pairings to try, and which of those that work to use. Pure logic, around a probe that the caller brings.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "lib/topology/pairing.hpp"

namespace tutti::detail {

/// A pairing that has been tried.
struct Trial {
  bool worked() const { return fault.empty(); }

  Pairing pairing;
  std::string fault{};
  double seconds = 0;  // from a write to its acknowledgement, if it was timed
};
using Trials = std::vector<Trial>;

Pairings working(std::span<const Trial> trials);

/// Tries ports against each other, in two rounds, to learn which share a cable or a switch.
Trials explore(Nodes nodes, const std::function<Trials(const Pairings&)>& probe);

/// For each two ranks, as many of the `found` as share no port, joining like PCIe link to like where there is a choice.
Pairings choose_direct(Nodes nodes, Pairings found);

/// The pairings that a neighbour's NIC might forward, between ranks with no direct path.
Pairings forwarding_candidates(Nodes nodes, std::span<const Pairing> direct);

/// Whether a forwarded pairing works, and is no slower than its two hops, which are among the timed `trials`.
bool beats_relay(const Trial& forwarded, std::span<const Trial> trials);

/// From timed trials of the direct paths and the candidates: up to `wanted` forwarded paths for each two ranks, spread
/// over both ways round and both PCIe links. Ranks with too few that beat relaying get none.
Pairings choose_forwarded(Nodes nodes, std::span<const Trial> trials, int wanted);

}  // namespace tutti::detail
