// The reference: the one-shot protocol that RoCEnante published, written again from its description. The whole grid
// stages, its last block rings one doorbell, each peer gets two flagged halves, and the last block to finish advances
// the sequence.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "bench/limits.hpp"

namespace tutti::bench::reference {

inline constexpr int kMaxRanks = 4;
inline constexpr std::size_t kSlotPacks = kLargestBytes / sizeof(uint4);

struct alignas(128) Cell {
  std::uint64_t value;
};

/// One rank's pinned memory. The NIC reads `send` and writes `receive` and `flag`.
struct Region {
  uint4 send[2][kSlotPacks];
  uint4 receive[kMaxRanks][2][kSlotPacks];
  Cell flag[kMaxRanks][2][kDevicesANode];
  Cell doorbell[2], packs[2], error;
};

struct Counters {
  std::uint32_t sequence, staged, finished, poisoned;
};

struct View {
  Region* region;
  Counters* counters;
  int rank;
};

using Kernel = void (*)(View, const uint4* in, uint4* out, int packs);

/// For 2 or 4 ranks.
Kernel kernel_for(int ranks);

}  // namespace tutti::bench::reference
