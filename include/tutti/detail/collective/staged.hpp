// All-reduce among host ranks that share memory. A processor needs about as long to put data into tiles and take it
// out again as to move it, while a fence costs it next to nothing. So only the header is a tile, and the data is plain.
//
// Each rank copies a chunk of its input into its stage. Rank r reduces slice r of all stages into its own, and then
// every rank gathers the slices. A counter announces each step. In a pair or a small call, each rank reduces all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "tutti/detail/collective/reduce.hpp"
#include "tutti/detail/protocol/stage.hpp"
#include "tutti/detail/protocol/streams.hpp"

namespace tutti::detail {

/// The same bytes of every rank.
template <class P>
struct Slices {
  template <class Value, class Visit>
  TUTTI_DEVICE void for_each_rank(std::uint32_t at, const Value& first, Visit visit) const {
    visit(0, first);
    for (int rank = 1; rank < size; ++rank) visit(rank, P::template load_buffer<Value>(of[rank] + at, bytes - at));
  }

  const std::byte* const* of;
  int size;
  std::uint32_t bytes;
};

template <class P, class T, class Operator>
TUTTI_OUT_OF_LINE TUTTI_FLAT void reduce_slices(const Slices<P> terms, std::byte* out, Op op) {
  using Value = Words<P, T, P::kPackBytes / sizeof(T)>;
  const std::byte* const rank_zero = terms.of[0];
  for (std::uint32_t at = 0; at < terms.bytes; at += sizeof(Value)) {
    const auto first = P::template load_buffer<Value>(rank_zero + at, terms.bytes - at);
    P::store_buffer(out + at, reduce_in_rank_order<P, T>(terms, at, first, Operator{op}), terms.bytes - at);
  }
}

template <class P>
class StagedAllreduce {
 public:
  TUTTI_DEVICE StagedAllreduce(const GroupView& view, const StagedCall& call)
      : view_(view), call_(call), streams_(view, call), reduce_(reducer(static_cast<const ElementTypes*>(nullptr))) {}

  TUTTI_DEVICE void run() {
    const std::uint64_t chunks = (call_.bytes + Stage::kChunkBytes - 1) / Stage::kChunkBytes;
    const std::uint64_t lag = least(kLag, chunks);
    if (streams_.open({}, false) && chunks != 0) {
      first_ = P::load_relaxed(&own().copied);
      for (std::uint64_t step = 0; step < chunks + 2 * lag && !streams_.warp().has_failed(); ++step) {
        if (step < chunks) copy_in(step);
        if (step == lag) streams_.check_headers();
        if (step - lag < chunks && await(&Stage::copied, step - lag)) reduce(step - lag);
        if (!is_one_shot() && step - 2 * lag < chunks && await(&Stage::reduced, step - 2 * lag)) gather(step - 2 * lag);
      }
    }
    streams_.close();
  }

 private:
  using Reduce = void (*)(Slices<P>, std::byte*, Op);

  /// A rank that starts step s has seen every peer in step s - 1 - lag, which has thus gathered chunk s - 2 - 3 lag.
  static constexpr std::uint64_t kLag = (Stage::kChunks - 2) / 3;
  /// Up to here, a second wait costs more than the lines that it saves.
  static constexpr std::uint64_t kLongestOneShot = 1 << 10;

  template <class... Types>
  TUTTI_DEVICE Reduce reducer(const std::tuple<Types...>*) const {
    static constexpr Reduce kSums[]{&reduce_slices<P, Types, Sum<Types>>...};
    static constexpr Reduce kOthers[]{&reduce_slices<P, Types, AnyOp<Types>>...};
    return (call_.op == Op::sum ? kSums : kOthers)[static_cast<int>(call_.dtype)];
  }

  TUTTI_DEVICE bool is_one_shot() const { return view_.size == 2 || call_.bytes <= kLongestOneShot; }
  TUTTI_DEVICE Stage& own() const { return *call_.stages[view_.rank]; }
  /// Of a byte of the call.
  TUTTI_DEVICE std::byte* place(int rank, std::uint64_t at) const {
    return call_.stages[rank]->data + (first_ * Stage::kChunkBytes + at) % sizeof(Stage::data);
  }
  /// What a rank reduces of a chunk.
  TUTTI_DEVICE Range slice(int rank, std::uint64_t chunk) const {
    const std::uint64_t begin = chunk * Stage::kChunkBytes;
    const auto bytes = static_cast<std::uint32_t>(least(call_.bytes - begin, Stage::kChunkBytes));
    if (is_one_shot()) return {begin, bytes};
    const std::uint32_t share = round_up((bytes + view_.size - 1) / view_.size, kLineBytes);
    const std::uint32_t skipped = least(rank * share, bytes);
    return {begin + skipped, least(share, bytes - skipped)};
  }
  template <class Work>
  TUTTI_DEVICE void for_peers_slices(std::uint64_t chunk, Work work) const {
    for (int peer = 0; peer < view_.size; ++peer)
      if (peer != view_.rank) work(peer, slice(peer, chunk));
  }

  /// False if the call has failed.
  TUTTI_DEVICE bool await(std::uint64_t Stage::* counter, std::uint64_t chunk) {
    return streams_.await_peers(static_cast<std::uint32_t>(chunk), [&](int peer) {
      return P::load_acquire(&(call_.stages[peer]->*counter)) <= first_ + chunk;
    });
  }

  TUTTI_DEVICE void copy_in(std::uint64_t chunk) const {
    const auto copy = [&](int, Range part) {
      __builtin_memcpy(place(view_.rank, part.begin), call_.in + part.begin, part.bytes);
    };
    is_one_shot() ? copy(0, slice(0, chunk)) : for_peers_slices(chunk, copy);
    P::store_release(&own().copied, first_ + chunk + 1);
  }

  TUTTI_DEVICE void reduce(std::uint64_t chunk) const {
    const auto [begin, bytes] = slice(view_.rank, chunk);
    const std::byte* terms[kMaxRanks];
    for (int rank = 0; rank < view_.size; ++rank)
      terms[rank] = rank == view_.rank ? call_.in + begin : place(rank, begin);
    reduce_({terms, view_.size, bytes}, call_.out + begin, call_.op);
    if (is_one_shot()) return;
    __builtin_memcpy(place(view_.rank, begin), call_.out + begin, bytes);
    P::store_release(&own().reduced, first_ + chunk + 1);
  }

  TUTTI_DEVICE void gather(std::uint64_t chunk) const {
    for_peers_slices(chunk, [&](int peer, Range theirs) {
      __builtin_memcpy(call_.out + theirs.begin, place(peer, theirs.begin), theirs.bytes);
    });
  }

  const GroupView& view_;
  const StagedCall& call_;
  Streams<P> streams_;
  Reduce reduce_;
  std::uint64_t first_ = 0;  // the number of the call's first chunk
};

}  // namespace tutti::detail
