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

#include "tutti/detail/collective/allreduce.hpp"
#include "tutti/detail/collective/float_packs.hpp"
#include "tutti/detail/collective/fold.hpp"
#include "tutti/detail/collective/norm_steps.hpp"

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

/// The norm of a chunk's rows, in steps of two packs a thread. A step's operands are asked for together, and stay in
/// registers.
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

  /// All that needs no sums is done before `arrive()`: afterwards, each instruction of a warp adds to the call's time.
  template <class Arrive>
  TUTTI_DEVICE bool run(Arrive arrive) {
    Place ahead{};
    Step queue[kStepsInFlight];
    TUTTI_UNROLL
    for (Step& step : queue) step = prepare(ahead), ahead = after(ahead);
    const Factors factors = last_factors();
    if (!arrive()) return false;
    TUTTI_UNROLL
    for (Step& step : queue) fetch(step);

    Squares squares{};
    for (Place place{};; ahead = after(ahead)) {
      add_residual(queue[0], squares);
      if (after(place).column == 0) finish_row(place, queue[0], factors, squares), squares = {};
      place = after(place);
      if (place.row >= bytes_) return true;
      TUTTI_UNROLL
      for (int i = 1; i < kStepsInFlight; ++i) queue[i - 1] = queue[i];  // registers cannot be indexed
      queue[kStepsInFlight - 1] = prepare(ahead), fetch(queue[kStepsInFlight - 1]);
    }
  }

 private:
  using Packs = FloatPacks<P, T>;
  using Value = Packs::Value;
  using Widened = Packs::Widened;
  using Terms = Pack<Value, Source::kMostTerms>;

  static constexpr std::uint32_t kPackBytes = sizeof(Value);
  static constexpr std::uint32_t kHalfThreads = kFixedThreads / 2;
  static constexpr std::uint32_t kSegmentBytes = kNormSegmentBytes;
  static constexpr std::uint32_t kHalfSegment = kSegmentBytes / 2;
  static constexpr std::uint32_t kPacksApart = P::kOneGroup ? kPackBytes : kHalfSegment;
  static constexpr std::uint32_t kStepBytes = P::kOneGroup ? 2 * kPackBytes : 2 * kSegmentBytes;
  static constexpr int kStepsInFlight = !P::kOneGroup && Source::kWhole ? norm_steps_in_flight(Source::kMostTerms) : 1;
  static constexpr std::uint32_t kNowhere = ~0U;
  static_assert(P::kOneGroup || kHalfThreads * kPackBytes == kHalfSegment);

  /// Where a step starts: its first row in the chunk, and its column, both in bytes.
  struct Place {
    std::uint32_t row, column;
  };
  struct Operands {
    std::uint32_t at = kNowhere, column;                // in the chunk, and in the row
    Pack<const std::byte*, Source::kMostTerms> places;  // of the terms
    Terms terms;
    Value residual;
  };
  using Step = Pack<Operands, 2>;
  using Factors = Pack<Widened, Step::kCount>;
  /// This thread's share of the 2048 sums.
  using Squares = Pack<Pack<typename Packs::Floats, Value::kCount>, P::kOneGroup ? kSegmentBytes / kPackBytes : 1>;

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

  template <class Work>
  static TUTTI_DEVICE void for_own_packs(Step& step, Work work) {
    TUTTI_UNROLL
    for (int i = 0; i < Step::kCount; ++i)
      if (step.part[i].at != kNowhere) work(i, step.part[i]);
  }

  TUTTI_DEVICE Step prepare(Place place) const {
    Step step{};
    for_own_packs(place, [&](int i, std::uint32_t row, std::uint32_t column) {
      Operands& pack = step.part[i];
      pack.at = row + column, pack.column = column;
      pack.residual = load(residual_ + pack.at, column);
      for_each_term(sums_.count, [&](int term) { pack.places.part[term] = sums_.locate(term, pack.at); });
    });
    return step;
  }

  TUTTI_DEVICE void fetch(Step& step) const {
    for_own_packs(step, [&](int, Operands& pack) {
      for_each_term(sums_.count, [&](int term) { pack.terms.part[term] = load(pack.places.part[term], pack.column); });
    });
  }

  /// Replaces the residual by z, in the step and in memory.
  TUTTI_DEVICE void add_residual(Step& step, Squares& squares) const {
    for_own_packs(step, [&](int, Operands& pack) {
      pack.residual = Packs::add(sum_of(pack.terms), pack.residual);
      store(residual_ + pack.at, pack.residual, pack.column);

      const std::uint32_t sum_at = pack.column / kSegmentBytes % 2 * kHalfSegment + pack.column % kHalfSegment;
      auto& sums = squares.part[sum_at / kPackBytes % Squares::kCount];
      const Widened z = Packs::widen(pack.residual);
      Packs::for_each_element([&](int word, int i) { sums.part[word] += z.part[word][i] * z.part[word][i]; });
    });
  }

  /// Of the steps before the row's `last`, each thread reads back what it has stored itself.
  TUTTI_DEVICE void finish_row(Place last, Step& step, const Factors& factors, const Squares& squares) {
    using Flat = Pack<float, sizeof squares / sizeof(float)>;
    const float total =
        folder_.fold(__builtin_bit_cast(Flat, squares), [](float a, float b) { return a + b; }, takes_two_rows());
    const std::uint32_t width = row_bytes_ / sizeof(T);
    const float scale = 1 / P::square_root(total / static_cast<float>(width) + call_.eps);

    for_own_packs(step, [&](int i, const Operands& pack) {
      store(out_ + pack.at, normalize(pack.residual, scale, factors.part[i]), pack.column);
    });
    TUTTI_ROLLED
    for (Place place{last.row, 0}; place.column < last.column; place.column += kStepBytes) {
      for_own_packs(place, [&](int, std::uint32_t row, std::uint32_t column) {
        const Value z = load(residual_ + row + column, column);
        store(out_ + row + column, normalize(z, scale, factors_of(load(call_.weight + column, column))), column);
      });
    }
  }

  /// The formula's w.
  TUTTI_DEVICE Widened factors_of(const Value& weights) const {
    const float offset = call_.unit_offset ? 1 : -0.0F;  // which keeps even a zero's sign
    Widened factors = Packs::widen(weights);
    Packs::for_each_element([&](int word, int i) { factors.part[word][i] += offset; });
    return factors;
  }

  /// Those of every row's last step. Left to the compiler, they would be made amid the loads of the terms, and hold
  /// those up.
  TUTTI_DEVICE Factors last_factors() const {
    Pack<Value, Step::kCount> weights{};
    for_own_packs({0, (row_bytes_ - 1) / kStepBytes * kStepBytes}, [&](int i, std::uint32_t, std::uint32_t column) {
      weights.part[i] = load(call_.weight + column, column);
    });
    Factors factors{{factors_of(weights.part[0]), factors_of(weights.part[1])}};
    TUTTI_UNROLL
    for (Widened& pack : factors.part) Packs::for_each_element([&](int word, int i) { P::settle(pack.part[word][i]); });
    return factors;
  }

  static TUTTI_DEVICE Value normalize(const Value& z, float scale, const Widened& factors) {
    Widened y = Packs::widen(z);
    Packs::for_each_element(
        [&](int word, int i) { y.part[word][i] = y.part[word][i] * scale * factors.part[word][i]; });
    return Packs::narrow(y);
  }

  TUTTI_DEVICE Value sum_of(const Terms& terms) const {
    if constexpr (Terms::kCount == 1) {
      return terms.part[0];
    } else if constexpr (Terms::kCount == 2) {
      return Packs::add(terms.part[0], terms.part[1]);
    } else {
      return reduce_in_rank_order<P, T>(Loaded{terms, sums_.count}, 0, Value{}, Sum<T>{Op::sum});
    }
  }

  TUTTI_DEVICE Value load(const std::byte* from, std::uint32_t column) const {
    if constexpr (Source::kWhole) return P::template load_slot<Value>(from);
    return P::template load_buffer<Value>(from, row_bytes_ - column);
  }
  TUTTI_DEVICE void store(std::byte* to, const Value& value, std::uint32_t column) const {
    Source::kWhole ? P::store_slot(to, value) : P::store_buffer(to, value, row_bytes_ - column);
  }

  const NormCall& call_;
  Source sums_;
  std::byte *out_, *residual_;
  std::uint32_t bytes_, row_bytes_;
  Folder<P> folder_;
};

template <class P, class T, int MostTerms, bool Whole, class Locate, class Arrive>
TUTTI_DEVICE bool norm_chunk(const NormCall& call, Range chunk, int terms, Locate locate, Arrive arrive) {
  return ChunkNorm<P, T, Sums<MostTerms, Whole, Locate>>{call, chunk, {terms, locate}}.run(arrive);
}

}  // namespace tutti::detail
