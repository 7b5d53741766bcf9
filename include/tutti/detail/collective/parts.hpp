// The collectives of one hop whose input or output has a part for each rank. Parts that differ in length travel as if
// all were the longest, which keeps the streams in step.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/collective/allreduce.hpp"

namespace tutti::detail {

TUTTI_DEVICE int left_of(const Call& call, const Tile& tile, int rank) {
  return bytes_between(call.starts[rank] + tile.begin, call.starts[rank + 1]);
}

template <class P, class Value>
TUTTI_DEVICE Input<P, Value> input_part(const Call& call, const Tile& tile, int rank) {
  return {call.in, call.starts[rank] + tile.begin, tile.left};
}

/// The stage that sends each peer its part of the input.
template <class P, class Value, Format F>
TUTTI_DEVICE auto scatter_parts(const GroupView& view, const Call& call) {
  return each_tile<P, F>(1, [&view, &call](Streams<P, F>& streams, const Tile& tile) {
    scatter<Value>(streams, view, tile, [&](int peer) { return input_part<P, Value>(call, tile, peer); });
  });
}

/// Writes a tile of each rank's part of the output: what the peers have sent, and this rank's `own`.
template <Format F, class P, class Value, class Arrived>
TUTTI_DEVICE void place_parts(const Arrived arrivals, const Call& call, const Tile& tile, const Input<P, Value> own) {
  for_each_pack<P, Value>(least<int>(tile.left, data_bytes(F)), [&](std::uint32_t at) {
    arrivals.for_each_rank(at, own(at), [&](int rank, const Value& pack) {
      Output<P, F>{call.out, call.starts[rank] + tile.begin, left_of(call, tile, rank)}.store(at, pack);
    });
  });
}

/// Rank r's output is the reduction of part r of every input.
template <class P, class T, int Width, class Operator, Format F>
TUTTI_DEVICE void reduce_scatter(const GroupView& view, const Call& call) {
  using Value = Words<P, T, Width>;
  const auto reduce = each_tile<P, F>(1, [&](Streams<P, F>& streams, const Tile& tile) {
    reduce_tile<P, T, Value, F>(streams.scattered(tile), input_part<P, Value>(call, tile, view.rank),
                                {call.out, tile.begin, tile.left}, Operator{call.op});
  });
  pipeline<P, Pattern::scatter, F>(view, call, scatter_parts<P, Value, F>(view, call), reduce);
}

/// Part r of every output is rank r's input.
template <class P, int Width, Format F>
TUTTI_DEVICE void allgatherv(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto own = [&](const Tile& tile) {
    return Input<P, Value>{call.in, tile.begin, left_of(call, tile, view.rank)};
  };
  const auto send = each_tile<P, F>(
      1, [&](Streams<P, F>& streams, const Tile& tile) { streams.template to_all<Value>(tile).fill(own(tile)); });
  const auto place = each_tile<P, F>(1, [&](Streams<P, F>& streams, const Tile& tile) {
    place_parts<F>(streams.multicast(tile), call, tile, own(tile));
  });
  pipeline<P, Pattern::multicast, F>(view, call, send, place);
}

/// Part r of rank s's output is part s of rank r's input.
template <class P, int Width, Format F>
TUTTI_DEVICE void alltoall(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto place = each_tile<P, F>(1, [&](Streams<P, F>& streams, const Tile& tile) {
    place_parts<F>(streams.scattered(tile), call, tile, input_part<P, Value>(call, tile, view.rank));
  });
  pipeline<P, Pattern::scatter, F>(view, call, scatter_parts<P, Value, F>(view, call), place);
}

}  // namespace tutti::detail
