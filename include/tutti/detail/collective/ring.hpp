// All-reduce for large messages on a ring, which gives up the rank order and nothing else.
//
// Two chains of ranks, one from each side, lead to the owner of a tile. Each rank adds its own input to the partial
// result as it passes, so a cable carries one partial result where two-shot would relay a tile for every rank behind
// it. Partial results travel as accumulators, and the owner rounds once and sends everyone the same bits.
//
// In an even ring the chain that runs back is a rank shorter. It starts with padding, to keep both streams in step.
#pragma once

#include <cstdint>
#include <utility>

#include "tutti/detail/collective/allreduce.hpp"

namespace tutti::detail {

/// A pack's partial result. It travels as planes, of which plane i holds the accumulators of element i of every word.
template <class P, class T, class Value>
struct Partial {
  using Plain = PortableCodec<P, T>;  // ranks on different platforms must agree on the lanes
  static constexpr int kPlanes = kPerWord<T>;

  static TUTTI_DEVICE Partial of(const Value& words) {
    Partial partial;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) Plain::unpack(words.part[i], &partial.total.part[i * kPlanes]);
    return partial;
  }
  static TUTTI_DEVICE Partial of(const Pack<Value, kPlanes>& planes) {
    Partial partial;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount * kPlanes; ++i)
      partial.total.part[i] = as<Accumulator<T>>(planes.part[i % kPlanes].part[i / kPlanes]);
    return partial;
  }

  TUTTI_DEVICE Value plane(int index) const {
    Value words;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) words.part[i] = as<WordOf<T>>(total.part[i * kPlanes + index]);
    return words;
  }
  TUTTI_DEVICE Value rounded() const {
    Value words;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) words.part[i] = Plain::pack(&total.part[i * kPlanes]);
    return words;
  }

  Pack<typename P::template Lanes<Accumulator<T>>, Value::kCount * kPlanes> total;
};

/// What one rank does in a round, which is a lag's worth of steps: n / 2 hops between neighbours, then one to all.
template <class P, class T, class Value, class Operator>
class RingRound {
 public:
  TUTTI_DEVICE RingRound(Streams<P>& streams, const GroupView& view, const Call& call, std::uint32_t step)
      : streams_(streams), view_(view), call_(call), step_(step) {
    const Chunking& cut = call.chunking;
    const std::uint32_t step_tiles = cut.blocks * cut.chunk_tiles;
    first_ = step * step_tiles, tiles_ = least(cut.tiles - first_, cut.lag * step_tiles);
  }

  /// How many tiles each neighbour gets for one of the call's, in the first `hops`. The first hop's are plain input.
  static TUTTI_DEVICE std::uint32_t tiles_in(int hops) { return hops == 0 ? 0 : 1 + (hops - 1) * Result::kPlanes; }

  TUTTI_DEVICE void start() const {
    for_each_tile([&](const Tile& tile) {
      for (int direction = 0; direction < 2 && hops() > 0; ++direction)
        streams_.template to_neighbour<Value>(direction, index(0, tile), tile.marks)
            .fill(input(tile, direction, hops()));
    });
  }

  TUTTI_DEVICE void pass_on(int hop) const {
    for_each_tile([&](const Tile& tile) {
      TUTTI_ROLLED
      for (int direction = 0; direction < 2; ++direction)
        send_planes(std::make_integer_sequence<int, Result::kPlanes>{}, tile, direction, hop);
    });
  }

  TUTTI_DEVICE void finish() const {
    for_each_tile([&](const Tile& tile) {
      streams_.template to_all<Value>(tile).fill([&](std::uint32_t at) {
        Result result = Result::of(input(tile, 0, 0)(at));
        TUTTI_ROLLED
        for (int direction = 0; direction < 2 && hops() > 0; ++direction)
          add_arrival(result, tile, direction, hops() - 1, at);
        Operator{call_.op}.finish(result.total, view_.size);
        const Value words = result.rounded();
        return output_of<P>(call_, tile, view_.rank).store(at, words), words;
      });
    });
  }

  TUTTI_DEVICE void gather() const {
    for_each_tile(
        [&](const Tile& tile) { gather_parts<Value, P, Format::plain>(streams_.multicast(tile), call_, tile); });
  }

 private:
  using Result = Partial<P, T, Value>;

  TUTTI_DEVICE int hops() const { return view_.size / 2; }
  TUTTI_DEVICE int ahead(int direction, int distance) const {
    return view_.ring[(view_.position + view_.size + (direction == 0 ? distance : -distance)) % view_.size];
  }
  TUTTI_DEVICE Input<P, Value> input(const Tile& tile, int direction, int distance) const {
    return input_of<P, Value>(call_, tile, ahead(direction, distance));
  }
  /// In the neighbours' streams, where a round's hops follow each other.
  TUTTI_DEVICE std::uint32_t index(int hop, const Tile& tile) const {
    return first_ * tiles_in(hops()) + tiles_ * tiles_in(hop) +
           (tile.index - first_) * (hop == 0 ? 1 : Result::kPlanes);
  }

  /// Peers wait for all of a hop before they go on, so its last tile is flushed.
  template <class Work>
  TUTTI_DEVICE void for_each_tile(Work work) const {
    for (std::uint32_t step = step_; step < step_ + call_.chunking.lag; ++step) {
      for_each_chunk<P>(call_.chunking, step, [&](Chunk chunk) {
        chunk.is_last = chunk.first_tile + chunk.tiles == first_ + tiles_;
        chunk.for_each_tile(streams_, view_.size, work);
      });
    }
    streams_.progress();
  }

  TUTTI_DEVICE void add_arrival(Result& result, const Tile& tile, int direction, int hop, std::uint32_t at) const {
    const auto pack_of = streams_.template from_neighbour<Value, Result::kPlanes>(
        direction, ahead(direction, -1), index(hop, tile), hop == 0 ? 1 : Result::kPlanes, at);
    if (hop == 0 && direction == 1 && view_.size % 2 == 0) return;
    Pack<Value, Result::kPlanes> planes;
    TUTTI_UNROLL
    for (int i = 0; i < Result::kPlanes; ++i) planes.part[i] = pack_of(i);
    Operator{call_.op}.fold(result.total, (hop == 0 ? Result::of(planes.part[0]) : Result::of(planes)).total);
  }

  template <int... Plane>
  TUTTI_DEVICE void send_planes(std::integer_sequence<int, Plane...>, const Tile& tile, int direction, int hop) const {
    TileWriter<P, Value> writers[] = {streams_.template to_neighbour<Value>(
        direction, index(hop, tile) + Plane, Plane + 1 == Result::kPlanes ? tile.marks : tile.marks & ~kFlush)...};
    for_each_pack<P, Value>([&](std::uint32_t at) {
      Result result = Result::of(input(tile, direction, hops() - hop)(at));
      add_arrival(result, tile, direction, hop - 1, at);
      (writers[Plane].put(at, result.plane(Plane)), ...);
    });
  }

  Streams<P>& streams_;
  const GroupView& view_;
  const Call& call_;
  std::uint32_t step_;
  std::uint32_t first_, tiles_;
};

/// The barrier before each hop keeps a rank within two hops of what it has read.
template <class P, class T, int Width, class Operator>
TUTTI_DEVICE void allreduce_ring(const GroupView& view, const Call& call) {
  using Round = RingRound<P, T, Words<P, T, Width>, Operator>;
  const Chunking& cut = call.chunking;
  P::await_last_kernel();
  Streams<P> streams{view, call};
  bool is_well = streams.open({0, {cut.tiles, 0, std::uint64_t{cut.tiles} * Round::tiles_in(view.size / 2)}}, false);
  for (std::uint32_t step = 0; is_well && step < cut.steps; step += cut.lag) {
    const Round round{streams, view, call, step};
    round.start();
    if (step == 0) streams.check_headers();
    for (int hop = 1; (is_well = streams.meet() && streams.sync_block()) && hop < view.size / 2; ++hop)
      round.pass_on(hop);
    if (is_well) round.finish(), round.gather();
  }
  streams.close();
}

}  // namespace tutti::detail
