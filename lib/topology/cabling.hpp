// Which port pairs to try, and which of those that work to use. Pure logic, around a probe that the caller brings.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "lib/topology/port_pair.hpp"

namespace tutti::detail {

/// A port pair that has been tried.
struct ProbeResult {
  bool worked() const { return fault.empty(); }

  PortPair pair;
  std::string fault{};
  double seconds = 0;           // from a write to its acknowledgement, if it was timed
  double bytes_per_second = 0;  // each way at once, if it was measured
  bool unresolved = false;      // an address got no answer
};
using ProbeResults = std::vector<ProbeResult>;

PortPairs working(std::span<const ProbeResult> results);

using Probe = std::function<ProbeResults(const PortPairs&)>;

/// Takes from `pairs`, in their order, those that the devices have queue pairs for at one time.
PortPairs take_what_fits(Nodes nodes, PortPairs& pairs);

/// For each two ports whose addresses suggest a cable or a switch, the likeliest way to join them.
PortPairs likely_pairs(Nodes nodes);

/// Tries ports against each other to learn which share a cable or a switch.
ProbeResults explore(Nodes nodes, const Probe& probe);

/// For each two ranks, as many of the `found` as share no port, joining like PCIe link to like where there is a choice.
PortPairs choose_direct(Nodes nodes, PortPairs found);

/// The port pairs that a neighbour's NIC might forward, between ranks with no direct path.
PortPairs forwarding_candidates(Nodes nodes, std::span<const PortPair> direct);

/// Whether a forwarded port pair works, and is no slower than its two hops, which are among the timed `probes`.
bool beats_relay(const ProbeResult& forwarded, std::span<const ProbeResult> results);

/// From timed probes of the direct paths and the candidates: up to `wanted` forwarded paths for each two ranks, spread
/// over both ways round and both PCIe links. Ranks with too few that beat relaying get none.
PortPairs choose_forwarded(Nodes nodes, std::span<const ProbeResult> results, int wanted);

}  // namespace tutti::detail
