#include "tools/doctor/path_benchmark.hpp"

#include <algorithm>
#include <thread>

#include "lib/base/ranks.hpp"
#include "lib/transport/control_region.hpp"

namespace tutti::doctor {
namespace {

using namespace detail;

constexpr std::uint32_t kWriteBytes = 128 << 10;
constexpr int kPings = 41;
constexpr Seconds kStreamFor = 150ms;
constexpr int kLargestBatch = 64;
constexpr Seconds kPatience = 10s;

struct Half {
  double microseconds = 0, gbs = 0;
};

/// One end of a connection under measurement. The two ends keep step through their heartbeat cells.
class PathBenchmark {
 public:
  PathBenchmark(Connection& connection, const RegisteredMemory& control, int rank, int peer, std::size_t path_number)
      : connection_(connection), control_(control), rank_(rank), peer_(peer), beat_((path_number + 1) << 16) {}

  Half measure() {
    const double microseconds = latency();
    const double gbs = bandwidth();
    beat(++beat_);
    return hear(beat_) && await_delivery(connection_) ? Half{microseconds, gbs} : Half{};
  }

 private:
  void beat(std::uint64_t value) { connection_.post({&control_, {}, 0, heartbeat_cell(rank_), value}); }

  bool hear(std::uint64_t value) {
    std::uint64_t& cell = head_of<ControlHead>(control_.region().inbound()).heartbeats.from[peer_];
    for (int polls = 1; acquire(cell) < value; ++polls) {
      connection_.progress();
      if (polls % 64 != 0) continue;
      if (connection_.broken() || Clock::now() > deadline_) return false;
      std::this_thread::yield();
    }
    return true;
  }

  /// Half of the median round trip.
  double latency() {
    std::vector<double> trips;
    for (int ping = 0; ping < kPings; ++ping) {
      const Time start = Clock::now();
      ++beat_;
      if (rank_ < peer_) beat(beat_);
      if (!hear(beat_)) return 0;
      if (rank_ > peer_) beat(beat_);
      trips.push_back(Seconds{Clock::now() - start}.count());
    }
    std::ranges::sort(trips);
    return trips[kPings / 2] / 2 * 1e6;
  }

  /// Batches grow, so that a slow link is not kept long and a fast one is kept full.
  double bandwidth() {
    const std::uint32_t slot = control_share_offset(rank_);
    const Time start = Clock::now();
    double bytes = 0;
    for (int batch = 1; Clock::now() - start < kStreamFor; batch = std::min(2 * batch, kLargestBatch)) {
      for (int i = 0; i < batch; ++i)
        connection_.post({&control_, control_.region().outbound().subspan(slot, kWriteBytes), slot});
      while (connection_.progress(), !connection_.delivered()) {
        if (connection_.broken() || Clock::now() > deadline_) return 0;
        std::this_thread::yield();
      }
      bytes += static_cast<double>(batch) * kWriteBytes;
    }
    return bytes / Seconds{Clock::now() - start}.count() / 1e9;
  }

  Connection& connection_;
  const RegisteredMemory& control_;
  int rank_, peer_;
  std::uint64_t beat_;
  Time deadline_ = deadline_after(kPatience);
};

/// Every connection between two ranks, in the order that both ends hold them.
std::vector<Reading> list_connections(Bootstrap& bootstrap, const Connections& connections) {
  const std::vector joined = bootstrap.run_on_all([&] {
    RankSet peers = 0;
    for (int peer = 0; peer < bootstrap.size(); ++peer) peers |= connections.to[peer].empty() ? 0 : only(peer);
    return peers;
  });
  std::vector<Reading> readings;
  for (int low = 0; low < bootstrap.size(); ++low) {
    for (const int high : Ranks{joined[low] & ~ranks_below(low)}) {
      const std::size_t before = readings.size();
      for (const PortPair& path : connections.topology.cabling.paths)
        if (path.joins(low, high)) readings.push_back({low, high, kind_of(connections.topology.nodes, path), path});
      if (readings.size() == before)
        readings.push_back(
            {low, high, contains(connections.topology.nodes[low].remote, high) ? PathKind::tcp : PathKind::shm});
    }
  }
  return readings;
}

}  // namespace

std::vector<Reading> measure_paths(Bootstrap& bootstrap, const Connections& connections, const Progress& progress) {
  const int rank = bootstrap.rank();
  std::vector<Reading> readings = list_connections(bootstrap, connections);
  std::array<std::size_t, kMaxRanks> next_path{};
  for (std::size_t number = 0; number < readings.size(); ++number) {
    Reading& reading = readings[number];
    progress(fmt::format("measuring path {} of {}, between ranks {} and {}", number + 1, readings.size(), reading.low,
                         reading.high));
    const std::vector halves = bootstrap.run_on_all([&] {
      if (rank != reading.low && rank != reading.high) return Half{};
      const int peer = reading.low + reading.high - rank;
      Connection& connection = *connections.to[peer][next_path[peer]++].connection;
      return PathBenchmark{connection, *connections.control, rank, peer, number}.measure();
    });
    reading.microseconds = halves[reading.low].microseconds;
    reading.gbs_up = halves[reading.low].gbs, reading.gbs_down = halves[reading.high].gbs;
  }
  return readings;
}

}  // namespace tutti::doctor
