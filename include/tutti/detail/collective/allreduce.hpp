// All-reduce, as templates over platform, element type, vector width and operator.
//
// Both algorithms combine every element on one rank's thread, in rank order, so they give the same bits.
#pragma once

#include <cstdint>

#include "tutti/detail/collective/operators.hpp"
#include "tutti/detail/collective/pipeline.hpp"
#include "tutti/detail/collective/slices.hpp"

namespace tutti::detail {

/// Combines this rank's pack with those that the peers sent `at` bytes into their payloads, and rounds once.
template <class P, class T, class Arrived, class Value, class Operator>
TUTTI_DEVICE Value reduce_in_rank_order(const Arrived& recv_slots, std::uint32_t at, const Value& own, Operator op) {
  using Totals = Pack<typename P::template Lanes<Accumulator<T>>, Value::kCount * kPerWord<T>>;
  Totals total{};
  recv_slots.for_each_rank(at, own, [&](int rank, const Value& words) {
    Totals next;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) Codec<P, T>::unpack(words.part[i], &next.part[i * kPerWord<T>]);
    if (rank == 0) {
      fold_parts<T>(total, next, [](auto, auto first) { return first; });
    } else {
      op.fold(total, next);
    }
  });
  op.finish(total, recv_slots.size);
  Value result;
  TUTTI_UNROLL
  for (int i = 0; i < Value::kCount; ++i) result.part[i] = Codec<P, T>::pack(&total.part[i * kPerWord<T>]);
  return result;
}

/// What reduces one pack of the call's input, counted `from` there, into the output counted from `to`, and returns it.
template <class P, class T, class Value, class Operator>
TUTTI_DEVICE auto pack_reducer(const Call& call, std::uint64_t from, std::uint64_t to) {
  return [in = call.in + from, out = call.out + to, op = Operator{call.op}](std::uint32_t at, std::uint32_t valid,
                                                                            const auto& recv_slots) {
    const Value result = reduce_in_rank_order<P, T>(recv_slots, at, P::template load_buffer<Value>(in + at, valid), op);
    P::store_buffer(out + at, result, valid);
    return result;
  };
}

/// An all-reduce's last step is `finish(exchange, chunk, arrive, write)`, which is `Early`. `write()` puts the chunk's
/// result in the output, and stages the context's next chunk.
struct JustWrite {
  template <class P, class Arrive, class Write>
  TUTTI_DEVICE bool operator()(Exchange<P>&, Range, Arrive arrive, Write write) const {
    return arrive() && (write(), true);
  }
};

/// A last step that calls `then(chunk)` once the whole group has written the chunk's result.
template <class Then>
TUTTI_DEVICE auto after_writing(Then then) {
  return [=](auto& exchange, Range chunk, auto arrive, auto write) {
    if (!arrive()) return false;
    write();
    if (exchange.confirm()) then(chunk);
    return true;
  };
}

/// Every rank sends its whole chunk to every peer and reduces locally: one hop, (n - 1) × the bytes.
template <class P, class T, int Width, class Operator, class Finish = JustWrite>
TUTTI_DEVICE void allreduce_one_shot(const GroupView& view, const Call& call, Finish finish = {}) {
  using Value = Words<P, T, Width>;
  const auto send = [&](Exchange<P>& exchange, Range chunk) { broadcast_input<Value>(exchange, call, chunk); };
  const auto reduce = [&](Exchange<P>& exchange, Range chunk, auto arrive) {
    return finish(exchange, chunk, arrive, [&] {
      take_broadcasts<Value>(exchange, call, chunk,
                             pack_reducer<P, T, Value, Operator>(call, chunk.begin, chunk.begin));
    });
  };
  pipeline<P>(view, call, send, Early<decltype(reduce)>{reduce});
}

/// Rank r reduces slice r of the chunk and sends the result to every peer: two hops, 2 (n - 1) / n × the bytes.
template <class P, class T, int Width, class Operator, bool OneRound = false, class Finish = JustWrite>
TUTTI_DEVICE void allreduce_two_shot(const GroupView& view, const Call& call, Finish finish = {}) {
  using Value = Words<P, T, Width>;
  const auto scatter = [&](Exchange<P>& exchange, Range chunk) {
    const Slices slices{chunk, view.size};
    for (int peer = 0; peer < view.size && is_first_on_context(call, chunk); ++peer)
      if (peer != view.rank) stage_input<Value>(exchange, call, slices.of(peer), peer);
    exchange.send_to_each([&](int peer) { return slices.of(peer).bytes; });
  };
  const auto reduce = [&](Exchange<P>& exchange, Range chunk) {
    const Range mine = Slices{chunk, view.size}.of(view.rank);
    const SendSlots<P> send_slots = exchange.send_slots();
    const RecvSlots<P> recv_slots = exchange.recv_slots();
    const auto reduced = pack_reducer<P, T, Value, Operator>(call, mine.begin, mine.begin);
    for_each_pack<P, Value>(mine.bytes, [=](std::uint32_t at, std::uint32_t valid) {
      send_slots.stage(at, reduced(at, valid, recv_slots));
    });
    exchange.send_to_all(mine.bytes);
  };
  const auto gather = [&](Exchange<P>& exchange, Range chunk, auto arrive) {
    return finish(exchange, chunk, arrive,
                  [&] { gather_slices<Value>(exchange, call, chunk, next_on_context(call, chunk)); });
  };
  pipeline<P, OneRound>(view, call, scatter, reduce, Early<decltype(gather)>{gather});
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
