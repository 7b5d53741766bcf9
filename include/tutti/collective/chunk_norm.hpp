// Residual add and RMS norm of an all-reduce's sums. With R rounding to T, and all else in fp32:
//
//   z = R(R(sum) + residual), the new residual;   y = R(z · (1 / √(Σz² / width + eps)) · w)
//
// Σz² has one order on every platform. The row's 32-bit word i adds its squares to sum i mod 1024, or to 1024 more if
// it is in an odd segment of 8 KiB, and those are folded pairwise. It needs a compiler that does not contract a product
// and a sum.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/collective/allreduce.hpp"
#include "tutti/collective/fold.hpp"

namespace tutti::detail {

/// Where a norm finds a chunk's sums: as `count` terms in rank order, of which `locate(term, at)` gives the addresses.
/// If `Whole`, all packs of the call are whole and aligned.
template <int MostTerms, bool Whole, class Locate>
struct Sums {
  static constexpr int kMostTerms = MostTerms;
  static constexpr bool kWhole = Whole;

  int count;
  Locate locate;
};

/// The norm of a chunk's rows, in steps of two packs a thread. On a GPU each half of the block takes a segment: of two
/// rows, or if they are longer of the same one. A step's operands are asked for together, and stay in registers.
template <class P, class T, class Source>
class ChunkNorm {
 public:
  TUTTI_DEVICE ChunkNorm(const NormCall& call, Range chunk, Source sums)
      : call_(call),
        sums_(sums),
        out_(call.out + chunk.begin),
        residual_(call.residual + chunk.begin),
        bytes_(chunk.bytes),
        row_bytes_(static_cast<std::uint32_t>(call.row_bytes)) {}

  TUTTI_DEVICE void run() {
    Place ahead{};
    Step queue[kStepsInFlight];
    TUTTI_UNROLL
    for (Step& step : queue) step = fetch(ahead), ahead = after(ahead);
    // Those of every row's last step.
    Weights weights{};
    for_own_packs({0, (row_bytes_ - 1) / kStepBytes * kStepBytes}, [&](int i, std::uint32_t, std::uint32_t column) {
      weights.part[i] = load(call_.weight + column, column);
    });

    Squares squares{};
    for (Place place{};; ahead = after(ahead)) {
      add_residual(place, queue[0], squares);
      if (after(place).column == 0) finish_row(place, queue[0], weights, squares), squares = {};
      place = after(place);
      if (place.row >= bytes_) return;
      TUTTI_UNROLL
      for (int i = 1; i < kStepsInFlight; ++i) queue[i - 1] = queue[i];  // registers cannot be indexed
      queue[kStepsInFlight - 1] = fetch(ahead);
    }
  }

 private:
  using Value = Words<P, T, P::kPackBytes / sizeof(T)>;
  using Floats = P::template Lanes<float>;
  using Elements = OrderlyCodec<P, T>;
  using Terms = Pack<Value, Source::kMostTerms>;

  static constexpr std::uint32_t kPackBytes = sizeof(Value);
  static constexpr std::uint32_t kHalfThreads = kFixedThreads / 2;
  static constexpr std::uint32_t kSegmentBytes = 8 << 10;
  static constexpr std::uint32_t kHalfSegment = kSegmentBytes / 2;
  static constexpr std::uint32_t kPacksApart = P::kOneGroup ? kPackBytes : kHalfSegment;
  static constexpr std::uint32_t kStepBytes = P::kOneGroup ? 2 * kPackBytes : 2 * kSegmentBytes;
  static constexpr int kStepsInFlight = !P::kOneGroup && Source::kWhole && Source::kMostTerms <= 2 ? 2 : 1;
  static_assert(P::kOneGroup || kHalfThreads * kPackBytes == kHalfSegment);

  /// Where a step starts: its first row in the chunk, and its column, both in bytes.
  struct Place {
    std::uint32_t row, column;
  };
  struct Operands {
    Terms terms;
    Value residual;
  };
  using Step = Pack<Operands, 2>;
  using Weights = Pack<Value, 2>;
  /// This thread's share of the 2048 sums.
  using Squares = Pack<Pack<Floats, Value::kCount>, P::kOneGroup ? kSegmentBytes / kPackBytes : 1>;

  struct Loaded {
    template <class Visit>
    TUTTI_DEVICE void for_each_rank(std::uint32_t, const Value&, Visit visit) const {
      for_each_term(size, [&](int term) { visit(term, terms.part[term]); });
    }
    const Terms& terms;
    int size;
  };

  template <class Work>
  static TUTTI_DEVICE void for_each_term(int count, Work work) {
    TUTTI_UNROLL
    for (int term = 0; term < Source::kMostTerms; ++term)
      if (term < 2 || term < count) work(term);
  }

  TUTTI_DEVICE bool takes_two_rows() const { return !P::kOneGroup && row_bytes_ <= kSegmentBytes; }

  TUTTI_DEVICE Place after(Place place) const {
    if (place.column + kStepBytes < row_bytes_) return {place.row, place.column + kStepBytes};
    return {place.row + (takes_two_rows() ? 2 : 1) * row_bytes_, 0};
  }

  /// Calls `work(index, row, column)` on those of this thread's two packs of a step that exist.
  template <class Work>
  TUTTI_DEVICE void for_own_packs(Place place, Work work) const {
    const auto thread = static_cast<std::uint32_t>(P::thread());
    const std::uint32_t half = thread / kHalfThreads;
    const std::uint32_t row = place.row + (takes_two_rows() ? half * row_bytes_ : 0);
    const std::uint32_t first =
        place.column + (takes_two_rows() ? 0 : half * kSegmentBytes) + thread % kHalfThreads * kPackBytes;
    TUTTI_UNROLL
    for (int i = 0; i < Step::kCount; ++i)
      if (const std::uint32_t column = first + i * kPacksApart; row < bytes_ && column < row_bytes_)
        work(i, row, column);
  }

  TUTTI_DEVICE Step fetch(Place place) const {
    Step step{};
    for_own_packs(place, [&](int i, std::uint32_t row, std::uint32_t column) {
      Operands& operands = step.part[i];
      for_each_term(sums_.count,
                    [&](int term) { operands.terms.part[term] = load(sums_.locate(term, row + column), column); });
      operands.residual = load(residual_ + row + column, column);
    });
    return step;
  }

  /// Replaces the residual by z, in the step and in memory.
  TUTTI_DEVICE void add_residual(Place place, Step& step, Squares& squares) const {
    for_own_packs(place, [&](int i, std::uint32_t row, std::uint32_t column) {
      Value& z = step.part[i].residual;
      z = combine(sum_of(step.part[i].terms), z, [](Floats sum, Floats residual) { return sum + residual; });
      store(residual_ + row + column, z, column);

      const std::uint32_t sum_at = column / kSegmentBytes % 2 * kHalfSegment + column % kHalfSegment;
      auto& sums = squares.part[sum_at / kPackBytes % Squares::kCount];
      TUTTI_UNROLL
      for (int word = 0; word < Value::kCount; ++word) {
        Floats elements[kPerWord<T>];
        Elements::unpack(z.part[word], elements);
        TUTTI_UNROLL
        for (const Floats& element : elements) sums.part[word] += element * element;
      }
    });
  }

  /// Of the steps before the row's `last`, each thread reads back what it has stored itself.
  TUTTI_DEVICE void finish_row(Place last, const Step& step, const Weights& weights, const Squares& squares) {
    using Flat = Pack<float, sizeof squares / sizeof(float)>;
    const float total =
        folder_.fold(__builtin_bit_cast(Flat, squares), [](float a, float b) { return a + b; }, takes_two_rows());
    const std::uint32_t width = row_bytes_ / sizeof(T);
    const float scale = 1 / P::square_root(total / static_cast<float>(width) + call_.eps);
    const float offset = call_.unit_offset ? 1 : -0.0F;  // which keeps even a zero's sign
    const auto normalize = [=](Floats z, Floats w) { return z * scale * (w + offset); };

    for_own_packs(last, [&](int i, std::uint32_t row, std::uint32_t column) {
      store(out_ + row + column, combine(step.part[i].residual, weights.part[i], normalize), column);
    });
    TUTTI_ROLLED
    for (Place place{last.row, 0}; place.column < last.column; place.column += kStepBytes) {
      for_own_packs(place, [&](int, std::uint32_t row, std::uint32_t column) {
        const Value z = load(residual_ + row + column, column);
        store(out_ + row + column, combine(z, load(call_.weight + column, column), normalize), column);
      });
    }
  }

  TUTTI_DEVICE Value sum_of(const Terms& terms) const {
    if constexpr (Terms::kCount == 1) return terms.part[0];
    return reduce_in_rank_order<P, T>(Loaded{terms, sums_.count}, 0, Value{}, Sum<T>{Op::sum});
  }

  TUTTI_DEVICE Value load(const std::byte* from, std::uint32_t column) const {
    if constexpr (Source::kWhole) return P::template load_slot<Value>(from);
    return P::template load_buffer<Value>(from, row_bytes_ - column);
  }
  TUTTI_DEVICE void store(std::byte* to, const Value& value, std::uint32_t column) const {
    Source::kWhole ? P::store_slot(to, value) : P::store_buffer(to, value, row_bytes_ - column);
  }

  template <class Formula>
  static TUTTI_DEVICE Value combine(const Value& left, const Value& right, Formula formula) {
    Value result;
    TUTTI_UNROLL
    for (int word = 0; word < Value::kCount; ++word) {
      Floats first[kPerWord<T>];
      Floats second[kPerWord<T>];
      Elements::unpack(left.part[word], first), Elements::unpack(right.part[word], second);
      TUTTI_UNROLL
      for (int i = 0; i < kPerWord<T>; ++i) first[i] = formula(first[i], second[i]);
      result.part[word] = Elements::pack(first);
    }
    return result;
  }

  const NormCall& call_;
  Source sums_;
  std::byte *out_, *residual_;
  std::uint32_t bytes_, row_bytes_;
  Folder<P> folder_;
};

template <class P, class T, int MostTerms, bool Whole, class Locate>
TUTTI_DEVICE void norm_chunk(const NormCall& call, Range chunk, int terms, Locate locate) {
  ChunkNorm<P, T, Sums<MostTerms, Whole, Locate>>{call, chunk, {terms, locate}}.run();
}

}  // namespace tutti::detail
