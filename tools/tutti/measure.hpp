// The measuring half of `tutti bench`.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "lib/communicator/signature.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/options.hpp"

namespace tutti::cli {

struct Sweep {
  detail::Collective collective = detail::Collective::allreduce;
  std::vector<std::size_t> sizes;  // of the longer buffer, in bytes, rising
  std::vector<DType> dtypes;
  std::vector<Op> ops;
  std::size_t calls = 20, warm_up = 5;
  std::size_t replays = 0;  // of a graph of `calls` calls; 0 for eager calls
};

/// Times are in microseconds, and are the slowest rank's.
struct Row {
  struct Placement {
    double mean;
    std::size_t wrong;  // elements, over all ranks
  };

  std::size_t bytes, count;
  DType dtype;
  Op op;
  Placement out_of_place, in_place;
  double median, p99;  // out of place
};

/// Collective. Measures and checks each point of the sweep on this rank, and hands every row to `report`.
void measure(const Options& options, const Sweep& sweep, const harness::Meet& meet,
             const std::function<void(const Row&)>& report);

}  // namespace tutti::cli
