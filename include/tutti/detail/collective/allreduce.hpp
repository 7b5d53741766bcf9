// All-reduce, as templates over platform, element type, vector width and operator.
//
// Both algorithms combine every element on one rank's thread, in rank order, so they give the same bits. A rank with
// no output drops it, which makes a reduce.
#pragma once

#include <cstdint>

#include "tutti/detail/collective/pipeline.hpp"
#include "tutti/detail/collective/reduce.hpp"

namespace tutti::detail {

/// Writes the reduction of a tile from every rank.
template <class P, class T, class Value, Format F, class Arrived, class Operator>
TUTTI_DEVICE void reduce_tile(const Arrived arrivals, const Input<P, Value> in, const Output<P, F> out, Operator op) {
  for_each_pack<P, Value>(
      out.left(), [=](std::uint32_t at) { out.store(at, reduce_in_rank_order<P, T>(arrivals, at, in(at), op)); });
}

/// An all-reduce's last stage is `finish(streams, range, write)`, where `write()` fills that range of the output.
struct JustWrite {
  template <class P, Format F, class Write>
  TUTTI_DEVICE void operator()(Streams<P, F>&, Range, Write write) const {
    write();
  }
};

template <class P, Format F, class Finish, class Stage>
TUTTI_DEVICE auto finished_by(Finish finish, Stage stage) {
  return
      [=](Streams<P, F>& streams, const Chunk& chunk) { finish(streams, chunk.range, [&] { stage(streams, chunk); }); };
}

/// Every rank sends all its input to every peer and reduces locally: one hop, (n - 1) × the bytes.
template <class P, class T, int Width, class Operator, Format F = Format::plain, class Finish = JustWrite>
TUTTI_DEVICE void allreduce_one_shot(const GroupView& view, const Call& call, Finish finish = {}) {
  using Value = Words<P, T, Width>;
  const auto reduce = each_tile<P, F>(1, [&](Streams<P, F>& streams, const Tile& tile) {
    reduce_tile<P, T, Value, F>(streams.multicast(tile), {call.in, tile.begin, tile.left},
                                {call.out, tile.begin, tile.left}, Operator{call.op});
  });
  const auto in_runs = with_runs<P, F>(call, 1, reduce, [&](const auto& run) {
    run.template reduce<T, Value>(run.streams.multicast(run.first), call.in, call.out, Operator{call.op});
  });
  pipeline<P, Pattern::multicast, F>(view, call, MulticastInput<P, Value, F>{call}, finished_by<P, F>(finish, in_runs));
}

/// Where a tile stands for one of each rank's: the input and the output of the one that `owner` reduces.
template <class P, class Value, Format F = Format::plain>
TUTTI_DEVICE Input<P, Value> input_of(const Call& call, const Tile& tile, int owner) {
  return {call.in, tile.begin + owner * data_bytes(F), tile.left - owner * int{data_bytes(F)}};
}
template <class P, Format F = Format::plain>
TUTTI_DEVICE Output<P, F> output_of(const Call& call, const Tile& tile, int owner) {
  return {call.out, tile.begin + owner * data_bytes(F), tile.left - owner * int{data_bytes(F)}};
}

/// Writes the tile that each sender has sent to its part of the output.
template <class Value, class P, Format F, class Arrived, class PartOf = OwnPart>
TUTTI_DEVICE void gather_parts(const Arrived arrivals, const Call& call, const Tile& tile, PartOf part_of = {}) {
  for_each_pack<P, Value>(output_of<P, F>(call, tile, 0).left(), [&](std::uint32_t at) {
    arrivals.for_each_rank(at, Value{}, [&](int rank, const Value& pack) {
      if (contains(arrivals.senders, rank)) output_of<P, F>(call, tile, part_of(rank)).store(at, pack);
    });
  });
}

/// Rank r reduces every nth tile, and sends each sum on as soon as it has it: two hops, 2 (n - 1) / n × the bytes.
template <class P, class T, int Width, class Operator, Format F = Format::plain, class Finish = JustWrite>
TUTTI_DEVICE void allreduce_two_shot(const GroupView& view, const Call& call, Finish finish = {}) {
  using Value = Words<P, T, Width>;
  const auto send = each_tile<P, F>(view.size, [&](Streams<P, F>& streams, const Tile& tile) {
    scatter<Value>(streams, view, tile, [&](int owner) { return input_of<P, Value, F>(call, tile, owner); });
  });
  const auto reduce = each_tile<P, F>(view.size, [&](Streams<P, F>& streams, const Tile& tile) {
    streams.template to_all<Value>(tile).fill(
        [terms = streams.scattered(tile), in = input_of<P, Value, F>(call, tile, view.rank),
         out = output_of<P, F>(call, tile, view.rank), op = Operator{call.op}](std::uint32_t at) {
          const Value result = reduce_in_rank_order<P, T>(terms, at, in(at), op);
          return out.store(at, result), result;
        });
  });
  const auto gather = each_tile<P, F>(view.size, [&](Streams<P, F>& streams, const Tile& tile) {
    gather_parts<Value, P, F>(streams.multicast(tile), call, tile);
  });
  const auto reduce_run = [&](const auto& run) {
    const std::uint32_t own = view.rank * kTileDataBytes;
    run.template reduce<T, Value>(run.streams.scattered(run.first), call.in + own, call.out + own, Operator{call.op});
    run.multicast(call.out + own);
  };
  pipeline<P, Pattern::both, F>(
      view, call, with_runs<P, F>(call, view.size, send, [&](const auto& run) { run.scatter(view, call.in); }),
      with_runs<P, F>(call, view.size, reduce, reduce_run),
      finished_by<P, F>(finish,
                        with_runs<P, F>(call, view.size, gather, [&](const auto& run) { run.gather(call.out, ~0U); })));
}

/// A sum with a last step of the caller's.
template <class P, class T, bool TwoShot, class Finish>
TUTTI_DEVICE void allreduce_sum(const GroupView& view, const Call& call, Finish finish) {
  constexpr int kWidth = P::kPackBytes / sizeof(T);
  if constexpr (TwoShot) {
    allreduce_two_shot<P, T, kWidth, Sum<T>>(view, call, finish);
  } else {
    allreduce_one_shot<P, T, kWidth, Sum<T>>(view, call, finish);
  }
}

}  // namespace tutti::detail
