// Reduction operators. An operator folds packs of T's accumulators, and finishes the result.
#pragma once

#include <type_traits>

#include "tutti/detail/platform/codec.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

/// The type in which T's arithmetic wraps rather than overflows.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, WordOf<T>, Accumulator<T>>;

/// The smaller or the larger, as IEEE 754-2019's minimum and maximum: a NaN wins, and -0 is below +0.
template <class T, bool Smaller, class Lanes>
TUTTI_DEVICE Lanes extreme(Lanes a, Lanes b) {
  const auto b_wins = Smaller ? b < a : b > a;
  const Lanes ordinary = b_wins ? b : a;
  if constexpr (std::is_integral_v<T>) {
    return ordinary;
  } else {
    const auto x = as<WordOf<T>>(a);
    const auto y = as<WordOf<T>>(b);
    const Lanes tie = as<Accumulator<T>>(Smaller ? x | y : x & y);
    const Lanes ordered = a == b ? tie : ordinary;
    return b == b ? ordered : b;
  }
}

template <class T, class Totals, class Combine>
TUTTI_DEVICE void fold_parts(Totals& total, const Totals& next, Combine combine) {
  TUTTI_UNROLL
  for (int i = 0; i < Totals::kCount; ++i) total.part[i] = as<Accumulator<T>>(combine(total.part[i], next.part[i]));
}

template <class T>
struct Sum {
  TUTTI_DEVICE explicit Sum(Op) {}

  template <class Totals>
  TUTTI_DEVICE void fold(Totals& total, const Totals& next) const {
    fold_parts<T>(total, next, [](auto a, auto b) { return as<Wrapping<T>>(a) + as<Wrapping<T>>(b); });
  }
  template <class Totals>
  TUTTI_DEVICE void finish(Totals&, int) const {}
};

/// Any operator, chosen once a pack. The rarer ones share this instantiation, which keeps builds short.
template <class T>
class AnyOp {
 public:
  TUTTI_DEVICE explicit AnyOp(Op op) : op_(op) {}

  template <class Totals>
  TUTTI_DEVICE void fold(Totals& total, const Totals& next) const {
    if (op_ == Op::prod) {
      fold_parts<T>(total, next, [](auto a, auto b) { return as<Wrapping<T>>(a) * as<Wrapping<T>>(b); });
    } else if (op_ == Op::min) {
      fold_parts<T>(total, next, [](auto a, auto b) { return extreme<T, true>(a, b); });
    } else if (op_ == Op::max) {
      fold_parts<T>(total, next, [](auto a, auto b) { return extreme<T, false>(a, b); });
    } else {
      Sum<T>{op_}.fold(total, next);
    }
  }

  template <class Totals>
  TUTTI_DEVICE void finish(Totals& total, int ranks) const {
    if (op_ != Op::avg) return;
    fold_parts<T>(total, total, [=](auto sum, auto) {
      // As in NCCL, an integer mean divides the sum as T holds it.
      if constexpr (std::is_integral_v<T>)
        sum = as<Accumulator<T>>(as<WordOf<T>>(sum) << kSpareBits<T>) >> kSpareBits<T>;
      return sum / static_cast<Accumulator<T>>(ranks);
    });
  }

 private:
  Op op_;
};

}  // namespace tutti::detail
