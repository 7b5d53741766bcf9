#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "lib/base/shared_word.hpp"

namespace tutti::detail {

/// Counters that kernels and peers raise when they have work for the proxy. After an idle sleep all memory is cold, and
/// these lie on far fewer lines than a poll would visit.
class Doorbells {
 public:
  void add(std::uint64_t& counter) { counters_.push_back(&counter); }

  /// Since this was last asked.
  bool have_rung() {
    std::uint64_t sum = 0;
    for (std::uint64_t* const counter : counters_) sum += acquire(*counter);
    return std::exchange(sum_, sum) != sum;
  }

 private:
  std::vector<std::uint64_t*> counters_;
  std::uint64_t sum_ = 0;
};

}  // namespace tutti::detail
