#pragma once

#include "tutti/detail/collective/fold.hpp"
#include "tutti/detail/platform/codec.hpp"

namespace tutti::detail {

/// Takes packs of the floating-point type T to fp32, where each element stays in its own word's lane, and back.
template <class P, class T>
struct FloatPacks {
  using Value = Words<P, T, P::kPackBytes / sizeof(T)>;
  using Floats = P::template Lanes<float>;
  using Widened = Pack<Floats[kPerWord<T>], Value::kCount>;

  /// Calls `work(word, index)` for each of a `Widened`'s `part[word][index]`.
  template <class Work>
  static TUTTI_DEVICE void for_each_element(Work work) {
    TUTTI_UNROLL
    for (int i = 0; i < Value::kCount * kPerWord<T>; ++i) work(i / kPerWord<T>, i % kPerWord<T>);
  }

  static TUTTI_DEVICE Widened widen(const Value& value) {
    Widened floats;
    TUTTI_UNROLL
    for (int word = 0; word < Value::kCount; ++word) OrderlyCodec<P, T>::unpack(value.part[word], floats.part[word]);
    return floats;
  }
  static TUTTI_DEVICE Value narrow(const Widened& floats) {
    Value value;
    TUTTI_UNROLL
    for (int word = 0; word < Value::kCount; ++word) value.part[word] = OrderlyCodec<P, T>::pack(floats.part[word]);
    return value;
  }

  /// Rounded to T.
  static TUTTI_DEVICE Value add(Value sum, const Value& other) {
    TUTTI_UNROLL
    for (int word = 0; word < Value::kCount; ++word) sum.part[word] = add_words<P, T>(sum.part[word], other.part[word]);
    return sum;
  }
};

}  // namespace tutti::detail
