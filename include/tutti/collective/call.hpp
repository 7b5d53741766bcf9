#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/device/region.hpp"
#include "tutti/dtype.hpp"
#include "tutti/platform/pack.hpp"

namespace tutti::detail {

/// How a call's input is cut: chunk j goes through context j mod `contexts`.
struct Cut {
  int contexts;
  std::uint32_t chunk_bytes;
};

/// A stretch of a call's input or output, in bytes.
struct Range {
  std::uint64_t begin;
  std::uint32_t bytes;
};

/// A buffer's parts, one a rank, one behind the other.
struct Parts {
  /// What `chunk`, which counts from the start of a part, covers of a rank's.
  TUTTI_DEVICE Range of(int rank, Range chunk) const {
    const std::uint64_t begin = least(starts[rank] + chunk.begin, starts[rank + 1]);
    return {begin, static_cast<std::uint32_t>(least<std::uint64_t>(chunk.bytes, starts[rank + 1] - begin))};
  }

  std::uint64_t starts[kMaxRanks + 1];
};

/// A call as its kernel sees it. A buffer that this rank has no use for is null.
struct Call {
  const std::byte* in;
  std::byte* out;
  std::uint64_t bytes;  // of the input, or of the longest part
  std::uint64_t row_bytes;
  Header header;
  Cut cut;
  Op op;
  Parts parts{};
};

}  // namespace tutti::detail
