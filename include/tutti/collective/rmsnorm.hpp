// All-reduce, residual add and RMS norm in one kernel. With R rounding to T, and all else in fp32:
//
//   z = R(R(sum) + residual), the new residual;   y = R(z · (1 / √(Σz² / width + eps)) · w)
//
// Σz² has one order on every platform. The row's 32-bit word i adds its squares to sum i mod 1024, and those are folded
// pairwise. It needs a compiler that does not contract a product and a sum.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/collective/allreduce.hpp"
#include "tutti/collective/crew.hpp"

namespace tutti::detail {

template <class P, class T>
class RowNorm {
 public:
  TUTTI_DEVICE RowNorm(const NormCall& call, std::uint64_t row, std::uint32_t bytes)
      : call_(call), start_(row * call.row_bytes), bytes_(bytes) {}

  /// Stores z, and returns Σz².
  TUTTI_DEVICE float add_residual() const {
    constexpr int kPacks = Crew<P>::kSpanBytes / Crew<P>::kThreads / sizeof(Value);
    Pack<Pack<Floats, Value::kCount>, kPacks> sums{};
    for_each_pair(call_.out + start_, call_.residual + start_, [&](std::uint32_t at, const Pair& pair) {
      const Value z = combine(pair, [](Floats sum, Floats residual) { return sum + residual; });
      P::store_buffer(call_.residual + start_ + at, z, bytes_ - at);
      TUTTI_UNROLL
      for (int word = 0; word < Value::kCount; ++word) {
        Floats elements[kPerWord<T>];
        Elements::unpack(z.part[word], elements);
        TUTTI_UNROLL
        for (const Floats& element : elements) sums.part[at / sizeof(Value) % kPacks].part[word] += element * element;
      }
    });
    using Flat = Pack<float, sizeof sums / sizeof(float)>;
    return Crew<P>::fold(__builtin_bit_cast(Flat, sums), [](float a, float b) { return a + b; });
  }

  /// Each thread reads back only what it has stored itself.
  TUTTI_DEVICE void normalize(float squares) const {
    const std::uint32_t width = bytes_ / kElementBytes;
    const float scale = 1 / P::square_root(squares / static_cast<float>(width) + call_.eps);
    const bool unit_offset = call_.unit_offset;
    for_each_pair(call_.residual + start_, call_.weight, [&](std::uint32_t at, const Pair& pair) {
      const Value y = combine(pair, [&](Floats z, Floats w) { return z * scale * (unit_offset ? w + 1 : w); });
      P::store_buffer(call_.out + start_ + at, y, bytes_ - at);
    });
  }

 private:
  static constexpr std::uint32_t kElementBytes = sizeof(T);
  using Value = Words<P, T, P::kPackBytes / sizeof(T)>;
  using Floats = P::template Lanes<float>;
  using Elements = OrderlyCodec<P, T>;
  struct Pair {
    Value first, second;
  };

  template <class Work>
  TUTTI_DEVICE void for_each_pair(const std::byte* first, const std::byte* second, Work work) const {
    const auto load = [=](std::uint32_t at, std::uint32_t valid) {
      return Pair{P::template load_buffer<Value>(first + at, valid),
                  P::template load_buffer<Value>(second + at, valid)};
    };
    Crew<P>::template for_each_pack<2>(bytes_, load, work);
  }

  template <class Formula>
  static TUTTI_DEVICE Value combine(const Pair& pair, Formula formula) {
    Value result;
    TUTTI_UNROLL
    for (int word = 0; word < Value::kCount; ++word) {
      Floats first[kPerWord<T>];
      Floats second[kPerWord<T>];
      Elements::unpack(pair.first.part[word], first), Elements::unpack(pair.second.part[word], second);
      TUTTI_UNROLL
      for (int i = 0; i < kPerWord<T>; ++i) first[i] = formula(first[i], second[i]);
      result.part[word] = Elements::pack(first);
    }
    return result;
  }

  const NormCall& call_;
  std::uint64_t start_;
  std::uint32_t bytes_;
};

template <class P, class T, bool TwoShot>
TUTTI_DEVICE void allreduce_rmsnorm(const View& view, const NormCall& call) {
  allreduce_rows<P, T, TwoShot>(view, call, [&](std::uint64_t first, std::uint32_t count) {
    Crew<P>::for_each_row(first, count, call.row_bytes, [&](std::uint64_t row, bool exists, std::uint32_t bytes) {
      const RowNorm<P, T> norm{call, exists ? row : first, bytes};
      norm.normalize(norm.add_residual());
    });
  });
}

}  // namespace tutti::detail
