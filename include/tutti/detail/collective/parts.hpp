// The collectives of one hop whose input or output has a part for each rank. Parts may differ in length, so reduce is
// a reduce-scatter, and broadcast an all-gather, in which only the root's is not empty.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/collective/allreduce.hpp"

namespace tutti::detail {

/// Sends each peer a chunk of its part of the input.
template <class Value, class P>
TUTTI_DEVICE void send_parts(Exchange<P>& exchange, const Call& call, Range chunk) {
  for (int peer = 0; peer < exchange.size(); ++peer)
    if (peer != exchange.rank()) stage_input<Value>(exchange, call, call.parts.of(peer, chunk), peer);
  exchange.send_to_each([&](int peer) { return call.parts.of(peer, chunk).bytes; });
}

/// Writes a chunk of each rank's part of the output: what the peers have sent, and this rank's from `own` in the input.
template <class Value, class P>
TUTTI_DEVICE void place_parts(const Exchange<P>& exchange, const Call& call, Range chunk, std::uint64_t own) {
  const RecvSlots<P> recv_slots = exchange.recv_slots();
  for_each_pack<P, Value>(chunk.bytes, [=, &call](std::uint32_t at, std::uint32_t) {
    const auto left = [&](int rank) {
      const std::uint32_t bytes = call.parts.of(rank, chunk).bytes;
      return bytes - least(at, bytes);
    };
    const auto place = [&](int rank, const Value& pack) {
      if (left(rank) != 0) P::store_buffer(call.out + call.parts.of(rank, chunk).begin + at, pack, left(rank));
    };
    Value mine{};
    if (left(recv_slots.rank) != 0) mine = P::template load_buffer<Value>(call.in + own + at, left(recv_slots.rank));
    recv_slots.for_each_rank(at, mine, place, [&](int peer) { return left(peer) != 0; });
  });
}

/// Rank r's output is the reduction of part r of every input.
template <class P, class T, int Width, class Operator>
TUTTI_DEVICE void reduce_scatter(const GroupView& view, const Call& call) {
  using Value = Words<P, T, Width>;
  const auto send = [&](Exchange<P>& exchange, Range chunk) { send_parts<Value>(exchange, call, chunk); };
  const auto reduce = [&](Exchange<P>& exchange, Range chunk) {
    const Range mine = call.parts.of(view.rank, chunk);
    if (mine.bytes == 0) return;
    for_each_arrived_pack<Value>(exchange.recv_slots(), mine.bytes,
                                 pack_reducer<P, T, Value, Operator>(call, mine.begin, chunk.begin));
  };
  pipeline<P>(view, call, send, reduce);
}

/// Part r of every output is rank r's input.
template <class P, int Width>
TUTTI_DEVICE void allgatherv(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto send = [&](Exchange<P>& exchange, Range chunk) {
    const Range mine{chunk.begin, call.parts.of(view.rank, chunk).bytes};
    if (mine.bytes != 0) stage_for_all<Value>(exchange, call, mine);
    exchange.send_to_all(mine.bytes);
  };
  const auto place = [&](Exchange<P>& exchange, Range chunk) {
    place_parts<Value>(exchange, call, chunk, chunk.begin);
  };
  pipeline<P>(view, call, send, place);
}

/// Part r of rank s's output is part s of rank r's input.
template <class P, int Width>
TUTTI_DEVICE void alltoall(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto send = [&](Exchange<P>& exchange, Range chunk) { send_parts<Value>(exchange, call, chunk); };
  const auto place = [&](Exchange<P>& exchange, Range chunk) {
    place_parts<Value>(exchange, call, chunk, call.parts.of(view.rank, chunk).begin);
  };
  pipeline<P>(view, call, send, place);
}

}  // namespace tutti::detail
