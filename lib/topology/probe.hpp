#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/topology/cabling.hpp"
#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

/// Waits until all that was posted is acknowledged. False if the connection breaks, or has taken far too long
/// since `start`.
bool await_delivery(Connection& connection, Time start = Clock::now());

/// A connection that works, and if it is a NIC's, what it takes to make another in its place.
struct VerifiedConnection {
  std::unique_ptr<Connection> connection;
  Nic* nic = nullptr;
  QpConfig config{};
};

/// Tries port pairs on the wire, all at once. Its members are collective: all ranks pass the same port pairs, and get
/// the same results back, also of those that they have no end of.
class Prober {
 public:
  Prober(Bootstrap& bootstrap, RegisteredMemory& control, std::span<const std::unique_ptr<Nic>> nics, Nodes nodes,
         const Options& options)
      : bootstrap_(bootstrap), control_(control), nics_(nics), nodes_(nodes), options_(options), rank_(options.rank) {}

  /// A port pair works if full-size packets cross it both ways. This closes the connections of the call before.
  ProbeResults probe(const PortPairs& pairs);
  /// Adds times to the last probe's results.
  void time(ProbeResults& results);
  /// Adds rates to them, one pair at a time, and at least one for each port. Afterwards no filler is left in a socket.
  void measure_rates(ProbeResults& results);
  /// This rank's end of one of the last probe's port pairs.
  VerifiedConnection take(const PortPair& pair);

 private:
  struct Attempt {
    PortPair pair;
    std::size_t index;  // among all ranks' port pairs
    int turn;           // among those to the same peer
    std::unique_ptr<NicConnection> connection;
  };

  template <class Step>
  auto at_both_ends(const PortPairs& pairs, Step step);
  QpConfig config_of(const PortPair& pair) const;
  void post_filler(const Attempt& attempt) const;
  double best_seconds(const Attempt& attempt) const;
  /// Bytes a second. Both ends finish with the signal `last`.
  std::optional<double> stream(const Attempt& attempt, Seconds duration, std::uint64_t last) const;

  Bootstrap& bootstrap_;
  RegisteredMemory& control_;
  std::span<const std::unique_ptr<Nic>> nics_;
  Nodes nodes_;
  const Options& options_;
  int rank_;
  std::vector<Attempt> attempts_;
};

}  // namespace tutti::detail
