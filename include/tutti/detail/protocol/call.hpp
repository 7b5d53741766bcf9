#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/layout.hpp"
#include "tutti/detail/protocol/tile.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

/// How a call is cut. In each step, every block takes the next chunk. The default has one empty tile.
struct Chunking {
  int blocks = 1;
  std::uint32_t steps = 1, chunks = 1;
  std::uint32_t chunk_bytes = kTileDataBytes, last_bytes = 0;  // of each chunk but the last, and of that
  std::uint32_t chunk_tiles = 1, last_tiles = 1, tiles = 1;    // the same on each stream, and the total
  /// In steps: how far a block reads behind its writing, and how often all blocks meet. A block runs on for a period
  /// while the others come, so a lag and two periods stay within the lead.
  std::uint32_t lag = 1, period = 1;
  /// How far beyond the furthest tile that has arrived a GPU keeps polling, or 0 for any distance.
  std::uint32_t horizon = 0;
  std::uint32_t marks = 0;
};

/// An extent of a call's input or output, in bytes.
struct Range {
  std::uint64_t begin;
  std::uint32_t bytes;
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
  int root = 0;
  std::uint64_t out_bytes = 0;
  std::byte* residual = nullptr;             // a norm's second output, of the same length
  std::uint64_t starts[kMaxRanks + 1] = {};  // of each rank's part, in a buffer that has one for each
};

/// A send or a recv.
struct Message {
  TUTTI_HOST_DEVICE Header header() const { return {bytes, static_cast<std::uint64_t>(dtype)}; }

  std::byte* data;
  std::uint64_t bytes;
  DType dtype;                    // which both ends must name
  Format format = Format::plain;  // which the sender chooses
};

/// Messages that move together, on `chunking.blocks` of the channels.
struct TransferCall : Call {
  static constexpr int kMostMessages = 2 * kQueues;

  /// The first channel's rings, which the others follow, and the heads that hold credits.
  struct Peer {
    std::byte* to;
    const std::byte* from;
    InboundHead* head;  // none unless it is mapped, or this rank
  };

  Peer peers[kMaxRanks];
  std::uint64_t* positions;          // [channel][queue], in the device's memory
  const std::uint64_t* refusals;     // [queue], likewise
  std::uint8_t firsts[kQueues + 1];  // of each queue's messages
  Message messages[kMostMessages];
  std::uint32_t refused_before[kQueues]{};
};

/// With its header, a slice fills up to four pieces. Two fit the half of a ring that a sender may be ahead by.
inline constexpr std::uint32_t kSliceBytes = 4 * (kPieceTiles - 1) * kTileDataBytes;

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

/// The norm alone, of the sums that an all-reduce has left in `out`.
struct LocalNormCall : NormCall {};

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

/// A GPU's block is best off with a warp for each tile of its chunk, and one for the header. With this many threads,
/// the usual row of 8 KiB fits one block.
inline constexpr int kMostThreads = 640;
/// How many of a block's threads share a row, and how many a kernel has that is not fitted to its chunk.
inline constexpr int kFixedThreads = 512;

}  // namespace tutti::detail
