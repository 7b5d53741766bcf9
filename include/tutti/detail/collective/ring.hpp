// All-reduce for large messages on a ring, which gives up the rank order and nothing else.
//
// Two chains of ranks, one from each side, lead to the owner of a slice. Each rank adds its own input to the partial
// result as it passes, so a cable carries one partial result where two-shot would relay a slice for every rank behind
// it. Partial results travel as accumulators, and the owner rounds once and sends everyone the same bits.
#pragma once

#include <cstdint>

#include "tutti/detail/collective/operators.hpp"
#include "tutti/detail/collective/pipeline.hpp"
#include "tutti/detail/collective/slices.hpp"

namespace tutti::detail {

/// One of the two ways round the ring, as this rank sees it.
class Direction {
 public:
  /// An even ring has a longer chain and a shorter one, and contexts take turns at which way the longer runs.
  TUTTI_DEVICE Direction(const GroupView& view, int context, bool longer)
      : view_(view), step_(longer == (context % 2 == 0) ? 1 : -1), length_((view.size - (longer ? 0 : 1)) / 2) {}

  /// How far from its owner a slice starts.
  TUTTI_DEVICE int length() const { return length_; }
  TUTTI_DEVICE int ahead(int hops) const {
    return view_.ring[(view_.position + view_.size + hops * step_) % view_.size];
  }
  /// The size of what leaves a rank `distance` from the owner, in slices: nothing, plain input, or accumulators.
  template <class T>
  TUTTI_DEVICE std::uint32_t planes(int distance) const {
    return distance < length_ ? kPerWord<T> : distance == length_;
  }

 private:
  const GroupView& view_;
  int step_, length_;
};

/// A pack's partial result. In a payload, plane i holds the accumulators of element i of every word.
template <class P, class T, class Value>
struct Partial {
  using Plain = PortableCodec<P, T>;  // ranks on different platforms must agree on the lanes

  static TUTTI_DEVICE Partial of(const Value& words) {
    Partial partial;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) Plain::unpack(words.part[i], &partial.total.part[i * kPerWord<T>]);
    return partial;
  }

  static TUTTI_DEVICE Partial load(const std::byte* from, std::uint32_t planes, std::uint32_t plane_bytes) {
    if (planes == 1) return of(P::template load_slot<Value>(from));
    Partial partial;
    TUTTI_UNROLL
    for (int plane = 0; plane < kPerWord<T>; ++plane) {
      const auto words = P::template load_slot<Value>(from + plane * plane_bytes);
      TUTTI_UNROLL
      for (int i = 0; i < Value::kCount; ++i)
        partial.total.part[i * kPerWord<T> + plane] = as<Accumulator<T>>(words.part[i]);
    }
    return partial;
  }

  TUTTI_DEVICE void store(std::byte* to, std::uint32_t plane_bytes) const {
    TUTTI_UNROLL
    for (int plane = 0; plane < kPerWord<T>; ++plane) {
      Value words;
      TUTTI_UNROLL
      for (int i = 0; i < Value::kCount; ++i) words.part[i] = as<WordOf<T>>(total.part[i * kPerWord<T> + plane]);
      P::store_slot(to + plane * plane_bytes, words);
    }
  }

  TUTTI_DEVICE Value rounded() const {
    Value words;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) words.part[i] = Plain::pack(&total.part[i * kPerWord<T>]);
    return words;
  }

  Pack<typename P::template Lanes<Accumulator<T>>, Value::kCount * kPerWord<T>> total;
};

/// n / 2 hops between neighbours, then one to all.
template <class P, class T, int Width, class Operator>
TUTTI_DEVICE void allreduce_ring(const GroupView& view, const Call& call) {
  using Value = Words<P, T, Width>;
  using Result = Partial<P, T, Value>;
  const Operator op{call.op};

  // Starts the chains that are `distance` long, and sends what has been staged for both neighbours.
  const auto send = [&](Exchange<P>& exchange, Range chunk, int distance) {
    const Slices slices{chunk, view.size};
    const Direction directions[] = {{view, exchange.context(), true}, {view, exchange.context(), false}};
    for (const Direction& direction : directions)
      if (distance == direction.length() && distance > 0)
        stage_input<Value>(exchange, call, slices.of(direction.ahead(distance)), direction.ahead(1));
    exchange.send_to_each([&](int peer) {
      std::uint32_t planes = 0;
      for (const Direction& direction : directions)
        planes += peer == direction.ahead(1) ? direction.planes<T>(distance) : 0;
      return planes * slices.longest();
    });
  };
  const auto start = [&](Exchange<P>& exchange, Range chunk) { send(exchange, chunk, view.size / 2); };

  const auto pass_on = [&](Exchange<P>& exchange, Range chunk, int distance) {
    const Slices slices{chunk, view.size};
    const std::uint32_t plane_bytes = slices.longest();
    for (int longer = 0; longer < 2; ++longer) {
      const Direction direction{view, exchange.context(), longer != 0};
      if (distance >= direction.length()) continue;
      const Range slice = slices.of(direction.ahead(distance));
      const std::uint32_t planes = direction.planes<T>(distance + 1);
      const std::byte* const in = call.in + slice.begin;
      const std::byte* const recv_slot = exchange.recv_slot(direction.ahead(-1));
      std::byte* const send_slot = exchange.send_slot(direction.ahead(1));
      for_each_pack<P, Value>(slice.bytes, [=](std::uint32_t at, std::uint32_t valid) {
        Result result = Result::load(recv_slot + at, planes, plane_bytes);
        op.fold(result.total, Result::of(P::template load_buffer<Value>(in + at, valid)).total);
        result.store(send_slot + at, plane_bytes);
      });
    }
    send(exchange, chunk, distance);
  };

  const auto finish = [&](Exchange<P>& exchange, Range chunk) {
    const Slices slices{chunk, view.size};
    const Range mine = slices.of(view.rank);
    const Direction one{view, exchange.context(), true};
    const Direction other{view, exchange.context(), false};
    const std::byte* const recv_slots[] = {exchange.recv_slot(one.ahead(-1)), exchange.recv_slot(other.ahead(-1))};
    const std::uint32_t planes[] = {one.planes<T>(1), other.planes<T>(1)};
    const std::byte* const in = call.in + mine.begin;
    std::byte* const out = call.out + mine.begin;
    const SendSlots<P> send_slots = exchange.send_slots();
    for_each_pack<P, Value>(mine.bytes, [=, ranks = view.size](std::uint32_t at, std::uint32_t valid) {
      Result result = Result::of(P::template load_buffer<Value>(in + at, valid));
      TUTTI_UNROLL
      for (int i = 0; i < 2; ++i)
        if (planes[i] != 0) op.fold(result.total, Result::load(recv_slots[i] + at, planes[i], slices.longest()).total);
      op.finish(result.total, ranks);
      const Value words = result.rounded();
      send_slots.stage(at, words);
      P::store_buffer(out + at, words, valid);
    });
    exchange.send_to_all(mine.bytes);
  };

  const auto gather = [&](Exchange<P>& exchange, Range chunk) { gather_slices<Value>(exchange, call, chunk, {}); };
  pipeline<P>(view, call, start, Repeated<decltype(pass_on)>{view.size / 2 - 1, pass_on}, finish, gather);
}

}  // namespace tutti::detail
