// The index of each row's largest element, over columns that are split across ranks. A rank sends only its own best of
// each row, with its width, so the call's bytes are those of the candidates.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/collective/fold.hpp"
#include "tutti/detail/collective/pipeline.hpp"

namespace tutti::detail {

/// Words in the order of their values, with the zeros equal and every NaN on top. None is 0.
template <class Floats>
TUTTI_DEVICE auto ordinals_of(Floats value) {
  constexpr std::uint32_t kSign = 1U << 31;
  const auto bits = as<std::uint32_t>(value);
  const auto ordinal = value < 0 ? ~bits : bits | kSign;
  return value == value ? ordinal : ~0U;
}

/// Calls `work(at, pack)` on this thread's packs of a row, in order, with several loads in flight.
template <class P, class Value, class Work>
TUTTI_DEVICE void for_each_pack_of(const std::byte* row, std::uint32_t bytes, Work work) {
  constexpr std::uint32_t kStride = (P::kOnHost ? 1 : kFixedThreads) * sizeof(Value);
  for (std::uint32_t at = P::thread() * sizeof(Value); at < bytes; at += P::kLoadsInFlight * kStride) {
    Value packs[P::kLoadsInFlight]{};
    TUTTI_UNROLL
    for (int i = 0; i < P::kLoadsInFlight; ++i)
      if (const std::uint32_t here = at + i * kStride; here < bytes)
        packs[i] = P::template load_buffer<Value>(row + here, bytes - here);
    TUTTI_UNROLL
    for (int i = 0; i < P::kLoadsInFlight; ++i)
      if (const std::uint32_t here = at + i * kStride; here < bytes) work(here, packs[i]);
  }
}

/// The best of a row: its ordinal above its inverted column, so that the larger is the better. 0 if it is empty.
template <class P, class T>
TUTTI_DEVICE std::uint64_t best_of_row(const std::byte* row, std::uint32_t bytes, Folder<P>& folder) {
  using Value = Words<P, T, P::kPackBytes / sizeof(T)>;
  using Word = P::template Lanes<std::uint32_t>;
  constexpr int kLanes = sizeof(Word) / sizeof(std::uint32_t);  // NOLINT(bugprone-sizeof-expression)
  using Lanes = Pack<std::uint32_t, kLanes>;
  constexpr std::uint32_t kElementBytes = sizeof(T);

  Lanes firsts;
  for (int lane = 0; lane < kLanes; ++lane) firsts.part[lane] = lane * kPerWord<T>;
  Word best{};
  Word best_column{};
  for_each_pack_of<P, Value>(row, bytes, [&](std::uint32_t at, const Value& pack) {
    TUTTI_UNROLL
    for (int word = 0; word < Value::kCount; ++word) {
      typename P::template Lanes<float> elements[kPerWord<T>];
      OrderlyCodec<P, T>::unpack(pack.part[word], elements);
      TUTTI_UNROLL
      for (int i = 0; i < kPerWord<T>; ++i) {
        const Word column = __builtin_bit_cast(Word, firsts) + (at / kElementBytes + word * kLanes * kPerWord<T> + i);
        const Word ordinal = column < bytes / kElementBytes ? ordinals_of(elements[i]) : 0U;
        best_column = ordinal > best ? column : best_column;
        best = ordinal > best ? ordinal : best;
      }
    }
  });

  Pack<std::uint64_t, kLanes> candidates;
  const Word inverted = best != 0U ? ~best_column : 0U;
  for (int lane = 0; lane < kLanes; ++lane)
    candidates.part[lane] = std::uint64_t{__builtin_bit_cast(Lanes, best).part[lane]} << 32 |
                            __builtin_bit_cast(Lanes, inverted).part[lane];
  return folder.fold(candidates, [](std::uint64_t a, std::uint64_t b) { return a < b ? b : a; });
}

/// A rank's best of a row, and its width.
using Candidate = Pack<std::uint64_t, 2>;
static_assert(sizeof(Candidate) == kCandidateBytes);

/// The best candidate so far, over ranks in their order.
struct Winner {
  TUTTI_DEVICE void meet(const Candidate& next) {
    if (next.part[0] >> 32 > best) best = next.part[0] >> 32, index = columns + (~next.part[0] & 0xffffffff);
    columns += next.part[1];
  }

  std::uint64_t best = 0, columns = 0;
  std::uint64_t index = ~std::uint64_t{0};
};

template <class P, class T>
TUTTI_DEVICE void argmax(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, P::kPackBytes>;
  using Candidates = Pack<Candidate, sizeof(Value) / kCandidateBytes>;
  constexpr std::uint32_t kIndexBytes = sizeof(std::int64_t);

  // Between the stages, this rank's own best waits in the output.
  const auto place_of = [&](std::uint64_t at) { return call.out + at / kCandidateBytes * kIndexBytes; };
  const auto for_each_row = [](const Tile& tile, std::uint32_t at, auto work) {
    const auto end = static_cast<std::uint32_t>(tile.left);
    for (int i = 0; i < Candidates::kCount; ++i, at += kCandidateBytes)
      if (at < end) work(i, tile.begin + at);
  };
  const auto own = [&](const Tile& tile, std::uint32_t at) {
    Candidates all{};
    for_each_row(tile, at, [&](int i, std::uint64_t row) {
      all.part[i] = {
          {P::template load_buffer<Candidate>(place_of(row), kIndexBytes).part[0], call.row_bytes / sizeof(T)}};
    });
    return __builtin_bit_cast(Value, all);
  };

  const auto propose = [&](Streams<P>& streams, const Chunk& chunk) {
    Folder<P> folder;
    for (std::uint64_t at = chunk.range.begin; at < chunk.range.begin + chunk.range.bytes; at += kCandidateBytes) {
      const std::uint64_t best =
          best_of_row<P, T>(call.in + at / kCandidateBytes * call.row_bytes, call.row_bytes, folder);
      if (P::thread() == 0) P::store_buffer(place_of(at), Candidate{{best, 0}}, kIndexBytes);
    }
    streams.sync_block();
    chunk.for_each_tile(streams, 1, [&](const Tile& tile) {
      streams.template to_all<Value>(tile).fill([&](std::uint32_t at) { return own(tile, at); });
    });
  };
  const auto decide = each_tile<P>(1, [&](Streams<P>& streams, const Tile& tile) {
    const auto arrivals = streams.multicast(tile);
    for_each_pack<P, Value>(tile.left, [&](std::uint32_t at) {
      Winner winners[Candidates::kCount];
      arrivals.for_each_rank(at, own(tile, at), [&](int, const Value& pack) {
        const auto each = __builtin_bit_cast(Candidates, pack);
        for (int i = 0; i < Candidates::kCount; ++i) winners[i].meet(each.part[i]);
      });
      for_each_row(tile, at, [&](int i, std::uint64_t row) {
        P::store_buffer(place_of(row), Candidate{{winners[i].index, 0}}, kIndexBytes);
      });
    });
  });
  pipeline<P, Pattern::multicast>(view, call, propose, decide);
}

}  // namespace tutti::detail
