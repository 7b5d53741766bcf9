#pragma once

#include <cstdint>

#include "tutti/detail/protocol/warp.hpp"

namespace tutti::detail {

/// The blocks of one kernel: how they take the communicator over from the last, meet, and hand it on.
///
/// Each time, they add `kShares` to a counter between them. So its quotient counts kernels or barriers, whatever their
/// grids were, and no counter is ever reset.
template <class P>
class Grid {
 public:
  TUTTI_DEVICE Grid(const GroupView& view, int blocks)
      : view_(view), blocks_(P::kOnHost ? 1 : blocks), share_(P::block() == 0 ? kShares + 1 - blocks_ : 1) {}

  /// Takes the streams over. It fails the warp if another kernel holds them: two calls overlap, or an earlier one has
  /// failed. No later kernel may pass poison on as data.
  TUTTI_DEVICE bool enter(TileWarp<P>& warp) {
    GroupState& state = *view_.state;
    bool is_free = true;
    if (warp.minds_headers() && warp.lane() == 0) {
      // No load depends on another, so a GPU waits once.
      const std::uint64_t entered = P::fetch_add(&state.entered, share_);
      const std::uint64_t kernel = entered / kShares;
      const std::uint64_t left = P::take_over(&state.left) / kShares;
      const WordPair flags = load<2>(&state.has_failed);
      const std::uint64_t has_failed = flags.part[0];
      const std::uint64_t refusals = flags.part[1];
      auto origin = load<4>(&state.positions[0].calls);
      const auto odd = load<4>(&state.positions[1].calls);
      TUTTI_UNROLL
      for (int i = 0; i < origin.kCount; ++i) origin.part[i] = kernel % 2 == 0 ? +origin.part[i] : +odd.part[i];
      start_.get() = {__builtin_bit_cast(Positions, origin), kernel, static_cast<std::uint32_t>(refusals)};
      is_free = left == kernel && entered % kShares + share_ <= kShares && !has_failed;
    }
    for (int rank = P::thread(); rank < view_.size; rank += P::threads()) {
      TUTTI_UNROLL
      for (int kind = 0; kind < Skipped::kKinds; ++kind)
        skipped_.get().tiles[kind][rank] = P::load_relaxed(&state.skipped.tiles[kind][rank]);
    }
    if (__builtin_expect(P::all(is_free), true)) return true;
    return warp.fail(view_.head().report.fault, Fault::overlap), false;
  }

  /// For the thread that `leads`, once the grid has entered: says how much of the streams this kernel takes.
  TUTTI_DEVICE void claim(const Positions& advance) {
    const Start& start = start_.get();
    Positions& next = view_.state->positions[(start.kernel + 1) % 2];
    P::store_relaxed(&next.calls, start.origin.calls + advance.calls);
    TUTTI_UNROLL
    for (int kind = 0; kind < kCollectiveStreams; ++kind)
      P::store_relaxed(&next.tiles[kind], start.origin.tiles[kind] + advance.tiles[kind]);
    if (view_.doorbell) P::store_relaxed(view_.doorbell, start.kernel + 1);
  }

  /// For the last warp of every block, once the grid has entered: each rank leaves `unsent(kind, rank)` tiles of what
  /// this kernel takes unwritten. The last block to come notes that, since all have read the old totals by then.
  template <class Unsent>
  TUTTI_DEVICE void skip(const TileWarp<P>& warp, Unsent unsent) {
    GroupState& state = *view_.state;
    const bool is_last =
        blocks_ == 1 || P::vote(warp.lane() == 0 && (P::fetch_add(&state.skippers, share_) + share_) % kShares == 0);
    for (int rank = static_cast<int>(warp.lane()); rank < view_.size; rank += P::kLanes) {
      TUTTI_UNROLL
      for (int kind = 0; kind < Skipped::kKinds; ++kind) {
        const std::uint64_t total = skipped().tiles[kind][rank] + unsent(kind, rank);
        if (is_last) P::store_relaxed(&state.skipped.tiles[kind][rank], total);
        if (P::block() == 0 && view_.outbound) P::store_relaxed(&view_.head().skipped.tiles[kind][rank], total);
      }
    }
  }

  TUTTI_DEVICE const Positions& origin() { return start_.get().origin; }
  /// Before this kernel.
  TUTTI_DEVICE const Skipped& skipped() { return skipped_.get(); }
  TUTTI_DEVICE std::uint32_t refusals() { return start_.get().refusals; }
  /// True for one thread of the grid.
  static TUTTI_DEVICE bool leads(const TileWarp<P>& warp) {
    return P::block() == 0 && warp.minds_headers() && warp.lane() == 0;
  }

  /// Has the first block's warp run `check()`, which may fail it, and the same warp of each other block share its fate.
  /// A GPU's loads of one line of host memory take turns, so only one block should read what all need.
  template <class Check>
  TUTTI_DEVICE void check_once(TileWarp<P>& warp, Check check) {
    std::uint64_t* const verdict = &view_.state->verdict;
    const std::uint64_t passed = 2 * (start_.get().kernel + 1);
    if (P::block() == 0) {
      check();
      if (blocks_ > 1 && warp.lane() == 0) P::store_relaxed(verdict, passed + warp.has_failed());
      return;
    }
    std::uint64_t seen = 0;
    for (std::uint64_t polls = 1; P::vote((seen = P::load_relaxed(verdict)) < passed); ++polls)
      if (P::relax(polls / 8), polls % (8 * kPollsBetweenChecks) == 0 && warp.is_aborted()) break;
    if (P::vote(seen != passed)) warp.fail();
  }

  /// A barrier of the block, after which its last warp alone waits for the other blocks, and then calls `then()` on one
  /// thread of the grid. By then all that the grid has written before is in memory. The other warps go on meanwhile,
  /// and can count on that from the block's next barrier on. False, for all threads, if the block has failed.
  template <class Then>
  TUTTI_DEVICE bool meet(TileWarp<P>& warp, Then then) {
    if (!P::all(!warp.has_failed())) return warp.fail(), false;
    if (!warp.minds_headers()) return true;
    std::uint64_t* const arrived = &view_.state->arrived;
    bool is_well = true;
    if (warp.lane() == 0) {
      const std::uint64_t all = (P::load_relaxed(arrived) / kShares + 1) * kShares;
      P::add_release(arrived, share_);
      for (std::uint64_t polls = 1; is_well && P::load_acquire(arrived) < all; ++polls)
        is_well = polls % (8 * kPollsBetweenChecks) != 0 || !P::load_acquire(&view_.head().abort);
      P::order_calls();
      if (is_well && P::block() == 0) then();
    }
    if (P::vote(!is_well)) warp.fail();
    return true;
  }

  /// If the block has failed, it calls `poison_outputs()` once all have stopped. Blocks that succeed do not wait.
  template <class PoisonOutputs>
  TUTTI_DEVICE void leave(const TileWarp<P>& warp, PoisonOutputs poison_outputs) {
    std::uint64_t* const left = &view_.state->left;
    if (P::all(!warp.has_failed())) {
      if (P::thread() == 0) P::hand_over(left, share_);
      return;
    }
    if (P::thread() == 0) {
      P::store_relaxed(&view_.state->has_failed, 1);
      P::add_release(left, share_);
      const std::uint64_t all = (start_.get().kernel + 1) * kShares;
      for (std::uint64_t polls = 0; blocks_ > 1 && P::load_acquire(left) < all; ++polls) P::relax(polls);
    }
    P::all(true);
    poison_outputs();
    P::flush_stores();
  }

 private:
  static constexpr int kShares = kMostBlocks;

  struct Start {
    Positions origin;
    std::uint64_t kernel;
    std::uint32_t refusals;
  };

  template <int Count>
  static TUTTI_DEVICE Pack<std::uint64_t, Count> load(const std::uint64_t* from) {
    Pack<std::uint64_t, Count> words;
    TUTTI_UNROLL
    for (int i = 0; i < Count; i += 2) {
      const auto pair = P::template load_words<WordPair>(reinterpret_cast<const std::byte*>(from) + i * sizeof *from);
      words.part[i] = pair.part[0], words.part[i + 1] = pair.part[1];
    }
    return words;
  }

  const GroupView& view_;
  int blocks_, share_;
  P::template Shared<Start> start_{};
  P::template Shared<Skipped> skipped_{};
};

}  // namespace tutti::detail
