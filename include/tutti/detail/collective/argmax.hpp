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
  constexpr std::uint32_t kStride = (P::kOneGroup ? 1 : kFixedThreads) * sizeof(Value);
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

template <class P, class T>
TUTTI_DEVICE void argmax(const GroupView& view, const Call& call) {
  using Candidate = Pack<std::uint64_t, 2>;  // a rank's best, and its width
  static_assert(sizeof(Candidate) == kCandidateBytes);
  constexpr std::uint32_t kIndexBytes = sizeof(std::int64_t);
  const std::uint64_t width = call.row_bytes / sizeof(T);

  // Between the steps, this rank's own best waits in the output.
  const auto propose = [&](Exchange<P>& exchange, Range chunk) {
    Folder<P> folder;
    for (std::uint32_t at = 0; at < chunk.bytes; at += kCandidateBytes) {
      const std::uint64_t row = (chunk.begin + at) / kCandidateBytes;
      const Candidate own{{best_of_row<P, T>(call.in + row * call.row_bytes, call.row_bytes, folder), width}};
      if (P::thread() != 0) continue;
      exchange.send_slots().stage(at, own);
      P::store_buffer(call.out + row * kIndexBytes, own, kIndexBytes);
    }
    exchange.send_to_all(chunk.bytes);
  };
  const auto decide = [&](Exchange<P>& exchange, Range chunk) {
    for_each_pack<P, Candidate>(chunk.bytes, [&](std::uint32_t at, std::uint32_t) {
      std::byte* const out = call.out + (chunk.begin + at) / kCandidateBytes * kIndexBytes;
      const Candidate own{{P::template load_buffer<Candidate>(out, kIndexBytes).part[0], width}};
      std::uint64_t best = 0;
      std::uint64_t index = ~std::uint64_t{0};
      std::uint64_t columns = 0;
      exchange.recv_slots().for_each_rank(at, own, [&](int, const Candidate& each) {
        if (each.part[0] >> 32 > best) best = each.part[0] >> 32, index = columns + (~each.part[0] & 0xffffffff);
        columns += each.part[1];
      });
      P::store_buffer(out, Candidate{{index, 0}}, kIndexBytes);
    });
  };
  pipeline<P>(view, call, propose, decide);
}

}  // namespace tutti::detail
