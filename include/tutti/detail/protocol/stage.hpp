#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/call.hpp"

namespace tutti::detail {

/// Where a host rank shows its data to peers that share its memory. Only that rank writes it.
struct Stage {
  static constexpr std::uint64_t kChunks = 16, kChunkBytes = 32 << 10;

  /// How many chunks it has copied in, and of how many it has reduced its slice.
  alignas(kLineBytes) std::uint64_t copied;
  alignas(kLineBytes) std::uint64_t reduced;
  alignas(kLineBytes) std::byte data[kChunks * kChunkBytes];
};

struct StagedCall : Call {
  DType dtype;
  Stage* const* stages;  // by rank
};

}  // namespace tutti::detail
