// What `tutti doctor` learns, and what it makes of it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/names.hpp"
#include "lib/topology/rdma.hpp"
#include "lib/topology/route_summary.hpp"
#include "tutti/paths.hpp"

namespace tutti::doctor {

struct Problem {
  bool fault;  // rather than a warning
  std::string what, cure;
};
using Problems = std::vector<Problem>;

struct Machine {
  std::string host;
  std::vector<detail::Port> ports;     // those selected, as a map counts them
  std::vector<detail::Port> left_out;  // by the list of devices
  std::optional<std::uint64_t> memlock_limit;
  std::uint64_t memlock_needed = 0;
  std::string gpu;
  int cores = 0;
};

/// One connection between two ranks, measured.
struct Reading {
  int low, high;
  PathKind kind;
  std::optional<detail::PortPair> pair{};  // if it was probed
  double microseconds = 0;                 // one way, for 8 bytes
  double gbs_up = 0, gbs_down = 0;         // from `low` and from `high`, at the same time; 0 if it broke
};

struct Network {
  bool has_rdma() const { return !cabling.paths.empty() && !cabling.paths[0].low.port_in(nodes).is_tcp; }

  std::vector<std::string> hosts;
  std::vector<detail::Node> nodes;
  detail::Cabling cabling;
  detail::RouteSummary shape;
  std::vector<Reading> readings;
  bool shares_machine_with_lower_rank = false;
};

/// What `--qualify` asks for.
struct Plan {
  detail::Seconds duration{45};  // of the checks under load
  std::string nccl{};            // a library to time beside tutti; empty looks for the platform's own
};

struct Check {
  enum class Outcome : std::uint8_t { passed, failed, skipped };

  std::string name;
  Outcome outcome;
  std::string detail;
};

constexpr auto names(Check::Outcome) { return detail::words("passed", "failed", "skipped"); }

/// Of a bf16 all-reduce, in microseconds.
struct Timing {
  std::size_t bytes;
  double tutti;
  std::optional<double> nccl{};
};

struct Qualification {
  std::string platform;
  std::vector<Check> checks{};
  std::vector<Timing> times{};
  std::string nccl{};  // its version, or why it has no times
  /// NCCL may still be running, in which case the process must end without its exit handlers.
  bool has_left_nccl = false;
};

struct Findings {
  bool has_fault() const;

  std::optional<Machine> machine{};
  std::optional<Network> network{};
  std::optional<Qualification> qualification{};
  Problems problems{};  // of all ranks, once they have met
};

using Progress = std::function<void(const std::string&)>;

/// Checks this machine for a communicator of `ranks`. If `options` has more than one, it is collective, and checks the
/// network too. With a `plan` it goes on to qualify the cluster, and each check that fails is also a fault.
Findings examine(const Options& options, int ranks, const Progress& progress, const std::optional<Plan>& plan = {});

}  // namespace tutti::doctor
