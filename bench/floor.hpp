#pragma once

#include "bench/arena.hpp"

namespace tutti::bench {

/// What no collective through a proxy can avoid, in microseconds.
struct Floor {
  /// On GPU 0 and the stand-in's switch.
  static Floor measure(int ranks);

  /// One launch, one trip to the proxy and back, one write, and the fewest bytes that a rank must send.
  double of(const Job& job, int ranks) const {
    auto sent = static_cast<double>(job.count * sizeof(bf16));
    if (job.collective == Collective::allreduce) sent *= 2.0 * (ranks - 1) / ranks;
    if (job.scatters() || job.gathers()) sent *= ranks - 1;
    return launch + round_trip + latency + sent / bytes_per_us;
  }

  double launch;        // of an empty kernel in a graph
  double round_trip;    // of a word, from a kernel to a thread and back
  double latency;       // of an RDMA write
  double bytes_per_us;  // that a rank sends over all its devices, while all ranks do
};

}  // namespace tutti::bench
