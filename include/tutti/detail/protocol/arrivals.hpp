// One tile of a collective, as it comes from several peers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/warp.hpp"

namespace tutti::detail {

/// Where it lies in the ring from each.
struct Sources {
  TUTTI_DEVICE Source operator()(int peer) const {
    return {rings[peer], {position - static_cast<std::uint32_t>(skipped[peer]), ring_tiles}};
  }

  const std::byte* const* rings;
  const std::uint64_t* skipped;
  std::uint32_t position, ring_tiles;
};

/// Those that the host has found whole.
template <class P>
struct WholeTiles {
  /// Calls `visit(rank, pack)` in rank order, on each sender's pack `at` bytes into its tile, and on `own` for the
  /// other ranks.
  template <class Value, class Visit>
  TUTTI_DEVICE void for_each_rank(std::uint32_t at, const Value& own, Visit visit) const {
    for (int each = 0; each < size; ++each)
      visit(each, contains(senders, each) ? VectorCodec<P>::template decode<Value>(from(each).tile(), at) : own);
  }
  /// To the next of the same chunk.
  TUTTI_DEVICE void advance() { ++from.position; }

  Sources from;
  RankSet senders;
  int size;
};

/// The same for bundles, which it has unpacked.
template <class P, Format F>
struct WholeBundles {
  template <class Value, class Visit>
  TUTTI_DEVICE void for_each_rank(std::uint32_t at, const Value& own, Visit visit) const {
    for (int each = 0; each < size; ++each)
      visit(each, contains(senders, each) ? from[each].template decode<Value>(at) : own);
  }

  const VectorPacker<P, F>* from;
  RankSet senders;
  int size;
};

}  // namespace tutti::detail
