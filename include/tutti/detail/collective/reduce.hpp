#pragma once

#include <cstdint>

#include "tutti/detail/collective/operators.hpp"

namespace tutti::detail {

/// Combines this rank's pack with those that the peers sent `at` bytes into their tiles, and rounds once.
template <class P, class T, class Arrived, class Value, class Operator>
TUTTI_DEVICE Value reduce_in_rank_order(const Arrived& arrivals, std::uint32_t at, const Value& own, Operator op) {
  using Totals = Pack<typename P::template Lanes<Accumulator<T>>, Value::kCount * kPerWord<T>>;
  Totals total{};
  arrivals.for_each_rank(at, own, [&](int rank, const Value& words) {
    Totals next;
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount; ++i) Codec<P, T>::unpack(words.part[i], &next.part[i * kPerWord<T>]);
    if (rank == 0) {
      fold_parts<T>(total, next, [](auto, auto first) { return first; });
    } else {
      op.fold(total, next);
    }
  });
  op.finish(total, arrivals.size);
  Value result;
  TUTTI_UNROLL
  for (int i = 0; i < Value::kCount; ++i) result.part[i] = Codec<P, T>::pack(&total.part[i * kPerWord<T>]);
  return result;
}

}  // namespace tutti::detail
