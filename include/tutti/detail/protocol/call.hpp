#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/layout.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

/// How a call's input is cut: chunk j goes through context j mod `contexts`.
struct Chunking {
  int contexts;
  std::uint32_t chunk_bytes;
};

/// An extent of a call's input or output, in bytes.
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

/// A call as its kernel sees it. A buffer that this rank has no use for is null. Kernels that need more extend it.
struct Call {
  const std::byte* in;
  std::byte* out;
  std::uint64_t bytes;  // of the input, or of the longest part
  std::uint64_t row_bytes;
  Header header;
  Chunking chunking;
  Op op;
  std::uint64_t out_bytes = 0;
  std::byte* residual = nullptr;  // a norm's second output, of the same length
  Parts parts{};
};

/// A send or a recv. The header has its bytes as the count, and its DType as the shape.
struct Message {
  std::byte* data;
  Header header;
};

/// Messages that move together, on `chunking.contexts` of the channels that they are striped over.
struct TransferCall : Call {
  static constexpr int kMostMessages = 2 * kQueues;

  std::uint64_t* slices_moved;       // [channel][queue], in the device's memory
  const std::uint64_t* refusals;     // [queue], likewise
  std::uint8_t starts[kQueues + 1];  // of each queue's messages
  Message messages[kMostMessages];
  std::uint32_t refused_before[kQueues]{};
};

/// A message is shared among the channels once that is worth further puts.
TUTTI_HOST_DEVICE std::uint32_t slice_bytes_of(std::uint64_t bytes) {
  const auto share = static_cast<std::uint32_t>(least<std::uint64_t>((bytes + kChannels - 1) / kChannels, kSliceBytes));
  return round_up(share, kSliceBytes / 4);
}

/// `out` is the output of the all-reduce and then of the norm.
struct NormCall : Call {
  const std::byte* weight;
  float eps;
  bool unit_offset;
};

/// Multiplies `in` by one element: the one at `factor`, or if that is null the one in `factor_bits`.
struct ScaleCall : Call {
  DType dtype;
  const std::byte* factor;
  std::uint64_t factor_bits;
};

/// Adds to a word of the device's, in its place among the other calls.
struct CountCall : Call {
  std::uint64_t* counter;
  std::uint64_t amount;
};

/// What argmax sends for each row.
inline constexpr std::uint32_t kCandidateBytes = 16;

/// The size of a GPU's block in every kernel that does not fit it to the chunk.
inline constexpr int kFixedThreads = 512;

}  // namespace tutti::detail
