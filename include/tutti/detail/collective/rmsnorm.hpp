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

namespace tutti::detail {

/// The norm of a chunk's rows, whose sums are in the output, in steps of two packs a thread. In a step, each half of a
/// GPU's block takes a segment: of two rows, or if they are longer of the same one.
template <class P, class T>
class ChunkNorm {
 public:
  TUTTI_DEVICE ChunkNorm(const NormCall& call, Range chunk)
      : call_(call),
        out_(call.out + chunk.begin),
        residual_(call.residual + chunk.begin),
        bytes_(chunk.bytes),
        row_bytes_(static_cast<std::uint32_t>(call.row_bytes)) {}

  /// `arrive()` waits for the sums, and is false if they are no result. All else is asked for before it: afterwards,
  /// each load adds to the call's time.
  template <class Arrive>
  TUTTI_DEVICE void run(Arrive arrive) {
    Step residuals = load_step(residual_, {});
    const Step weights = last_weights();
    if (!arrive()) return;

    Squares squares{};
    for (Place place{};;) {
      add_sums(place, load_step(out_, place), residuals, squares);
      if (after(place).column == 0) finish_row(place, residuals, weights, squares), squares = {};
      place = after(place);
      if (place.row >= bytes_) return;
      residuals = load_step(residual_, place);
    }
  }

 private:
  using Packs = FloatPacks<P, T>;
  using Value = Packs::Value;
  using Widened = Packs::Widened;

  static constexpr std::uint32_t kPackBytes = sizeof(Value);
  static constexpr std::uint32_t kHalfThreads = kFixedThreads / 2;
  static constexpr std::uint32_t kSegmentBytes = 8 << 10;
  static constexpr std::uint32_t kHalfSegment = kSegmentBytes / 2;
  static constexpr std::uint32_t kPacksApart = P::kOnHost ? kPackBytes : kHalfSegment;
  static constexpr std::uint32_t kStepBytes = P::kOnHost ? 2 * kPackBytes : 2 * kSegmentBytes;
  static_assert(P::kOnHost || kHalfThreads * kPackBytes == kHalfSegment);

  /// Where a step starts: its first row in the chunk, and its column, both in bytes.
  struct Place {
    std::uint32_t row, column;
  };
  using Step = Pack<Value, 2>;
  /// This thread's share of the 2048 sums.
  using Squares = Pack<Pack<typename Packs::Floats, Value::kCount>, P::kOnHost ? kSegmentBytes / kPackBytes : 1>;

  TUTTI_DEVICE bool takes_two_rows() const { return !P::kOnHost && row_bytes_ <= kSegmentBytes; }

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
      if (const std::uint32_t column = first + i * kPacksApart; half < 2 && row < bytes_ && column < row_bytes_)
        work(i, row, column);
  }

  TUTTI_DEVICE Step load_step(const std::byte* rows, Place place) const {
    Step step{};
    for_own_packs(place,
                  [&](int i, std::uint32_t row, std::uint32_t column) { step.part[i] = load(rows + row, column); });
    return step;
  }

  /// Those of every row's last step.
  TUTTI_DEVICE Step last_weights() const {
    Step weights{};
    for_own_packs({0, (row_bytes_ - 1) / kStepBytes * kStepBytes},
                  [&](int i, std::uint32_t, std::uint32_t column) { weights.part[i] = load(call_.weight, column); });
    return weights;
  }

  /// Replaces the residual by z, in the step and in memory.
  TUTTI_DEVICE void add_sums(Place place, const Step& sums, Step& residuals, Squares& squares) const {
    for_own_packs(place, [&](int index, std::uint32_t row, std::uint32_t column) {
      Value& pack = residuals.part[index];
      pack = Packs::add(sums.part[index], pack);
      store(residual_ + row, column, pack);

      const std::uint32_t sum_at = column / kSegmentBytes % 2 * kHalfSegment + column % kHalfSegment;
      auto& totals = squares.part[sum_at / kPackBytes % Squares::kCount];
      const Widened z = Packs::widen(pack);
      Packs::for_each_element([&](int word, int i) { totals.part[word] += z.part[word][i] * z.part[word][i]; });
    });
  }

  /// Of the steps before the row's `last`, each thread reads back what it has stored itself.
  TUTTI_DEVICE void finish_row(Place last, const Step& z, const Step& weights, const Squares& squares) {
    using Flat = Pack<float, sizeof squares / sizeof(float)>;
    const float total =
        folder_.fold(__builtin_bit_cast(Flat, squares), [](float a, float b) { return a + b; }, takes_two_rows());
    const std::uint32_t width = row_bytes_ / sizeof(T);
    const float scale = 1 / P::square_root(total / static_cast<float>(width) + call_.eps);

    for_own_packs(last, [&](int i, std::uint32_t row, std::uint32_t column) {
      store(out_ + row, column, normalize(z.part[i], scale, weights.part[i]));
    });
    TUTTI_ROLLED
    for (Place place{last.row, 0}; place.column < last.column; place.column += kStepBytes) {
      for_own_packs(place, [&](int, std::uint32_t row, std::uint32_t column) {
        store(out_ + row, column, normalize(load(residual_ + row, column), scale, load(call_.weight, column)));
      });
    }
  }

  TUTTI_DEVICE Value normalize(const Value& z, float scale, const Value& weights) const {
    const float offset = call_.unit_offset ? 1 : -0.0F;  // which keeps even a zero's sign
    const Widened w = Packs::widen(weights);
    Widened y = Packs::widen(z);
    Packs::for_each_element(
        [&](int word, int i) { y.part[word][i] = y.part[word][i] * scale * (w.part[word][i] + offset); });
    return Packs::narrow(y);
  }

  TUTTI_DEVICE Value load(const std::byte* row, std::uint32_t column) const {
    return P::template load_buffer<Value>(row + column, row_bytes_ - column);
  }
  TUTTI_DEVICE void store(std::byte* row, std::uint32_t column, const Value& value) const {
    P::store_buffer(row + column, value, row_bytes_ - column);
  }

  const NormCall& call_;
  std::byte *out_, *residual_;
  std::uint32_t bytes_, row_bytes_;
  Folder<P> folder_;
};

/// Each block norms its rows as their tiles arrive.
template <class P, class T, bool TwoShot>
TUTTI_DEVICE void allreduce_rmsnorm(const GroupView& view, const NormCall& call) {
  allreduce_sum<P, T, TwoShot>(view, call, [&](Streams<P>& streams, Range chunk, auto write) {
    ChunkNorm<P, T>{call, chunk}.run([&] { return write(), streams.sync_block(); });
  });
}

/// It leaves the outputs of a failed all-reduce as they are.
template <class P, class T>
TUTTI_DEVICE void rmsnorm(const GroupView& view, const LocalNormCall& call) {
  P::await_last_kernel();
  const bool has_failed = P::load_relaxed(&view.state->has_failed) != 0;
  for (std::uint32_t step = 0; step < call.chunking.steps; ++step) {
    for_each_chunk<P>(call.chunking, step, [&](const Chunk& chunk) {
      ChunkNorm<P, T>{call, chunk.range}.run([&] { return P::all(!has_failed); });
    });
  }
}

}  // namespace tutti::detail
