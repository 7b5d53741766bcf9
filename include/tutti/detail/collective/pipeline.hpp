#pragma once

#include <cstdint>

#include "tutti/detail/collective/runs.hpp"
#include "tutti/detail/protocol/buffers.hpp"
#include "tutti/detail/protocol/streams.hpp"

namespace tutti::detail {

/// The streams that an algorithm writes.
enum class Pattern {
  multicast,
  scatter,
  both,             // a scatter and then a multicast
  root_multicasts,  // and no other rank does
  root_scatters     // and then the others multicast
};

/// What a block works on in one step.
struct Chunk {
  /// Shares out its tiles among the block's warps, as `work(tile)`. Each stands for `spread` tiles' worth of the call.
  template <class P, Format F, class Work>
  TUTTI_DEVICE void for_each_tile(const Streams<P, F>& streams, int spread, Work work) const {
    TUTTI_ROLLED
    for (std::uint32_t i = streams.warp().index(); i < tiles; i += streams.warp().count()) {
      const std::uint32_t skipped = i * spread * data_bytes(F);
      work(Tile{first_tile + i, marks | (is_last && i + 1 == tiles ? kFlush : 0), range.begin + skipped,
                static_cast<int>(range.bytes - skipped), first_tile + tiles});
    }
  }

  /// For the host. Calls `work(run)` on the tiles that are full, and returns the rest.
  template <class P, class Work>
  TUTTI_DEVICE Chunk after_run(Streams<P>& streams, const Call& call, int spread, Work work) const {
    // A run reads whole tiles of the buffers, so the call's last is never in one.
    constexpr std::uint32_t kExcess = kTileBytes - kTileDataBytes;
    const std::uint64_t left = call.bytes - range.begin;
    if (left < kTileBytes || !call.out) return *this;
    const std::uint32_t stride = spread * kTileDataBytes;
    const auto count = static_cast<std::uint32_t>(least<std::uint64_t>(range.bytes, left - kExcess)) / stride;
    work(TileRun<P>{streams, {first_tile, marks, range.begin, 0, first_tile + tiles}, count, stride});
    const std::uint32_t done = count * stride;
    return {{range.begin + done, range.bytes - done}, first_tile + count, tiles - count, marks, is_last};
  }

  Range range;
  std::uint32_t first_tile, tiles, marks;
  bool is_last;
};

/// Calls `work(chunk)` on this block's chunk of a step, if it has one. The host has every block's.
template <class P, class Work>
TUTTI_DEVICE void for_each_chunk(const Chunking& cut, std::uint32_t step, Work work) {
  for (int block = 0; block < (P::kOnHost ? cut.blocks : 1); ++block) {
    const std::uint32_t index = step * cut.blocks + P::block() + block;
    if (index >= cut.chunks) return;
    const bool is_last = index + 1 == cut.chunks;
    work(Chunk{{std::uint64_t{index} * cut.chunk_bytes, is_last ? cut.last_bytes : cut.chunk_bytes},
               index * cut.chunk_tiles,
               is_last ? cut.last_tiles : cut.chunk_tiles,
               cut.marks,
               is_last});
  }
}

/// How many tiles the host writes before it hands them to the network, unless it has to wait sooner.
inline constexpr std::uint32_t kTilesBetweenProgress = 256;

/// Where only the root has data, the ranks show each other how far they have come with an empty tile every few steps. A
/// call that all fits within the lag needs none: its headers say enough.
class Receipts {
 public:
  TUTTI_DEVICE explicit Receipts(const Chunking& cut) : cut_(cut), period_((cut.lag + 3) / 4) {}

  TUTTI_DEVICE std::uint32_t count() const { return cut_.steps > cut_.lag ? (cut_.steps + period_ - 1) / period_ : 0; }

  /// One warp does this for the grid, and holds the others up at their next meeting.
  template <class P, Format F>
  TUTTI_DEVICE void trade(Streams<P, F>& streams, std::uint32_t step) const {
    if (cut_.steps <= cut_.lag || P::block() != 0 || !streams.warp().minds_headers()) return;
    if ((step + 1) % period_ == 0 && step / period_ < count()) streams.send_receipt(step / period_);
    if (step >= cut_.lag && (step - cut_.lag) % period_ == 0)
      streams.await_unread(kScatter, (step - cut_.lag) / period_);
  }

 private:
  const Chunking& cut_;
  std::uint32_t period_;
};

/// What a pattern asks of one rank.
template <Pattern Writes>
class Role {
 public:
  static constexpr bool kTwoHops = Writes == Pattern::both || Writes == Pattern::root_scatters;

  TUTTI_DEVICE Role(int rank, int root) : root_(only(root)), starts_(!kHasRoot || rank == root) {}

  /// Whether it takes part in the first stage.
  TUTTI_DEVICE bool starts() const { return starts_; }
  TUTTI_DEVICE bool scatters() const { return kScatters && starts_; }
  TUTTI_DEVICE bool multicasts() const {
    return Writes == Pattern::root_scatters ? !starts_ : starts_ && Writes != Pattern::scatter;
  }

  /// Takes the call's places in the streams, and passes over those of the ranks that leave theirs unwritten.
  template <class P, Format F>
  TUTTI_DEVICE bool open(Streams<P, F>& streams, const Chunking& cut) const {
    const std::uint64_t places = std::uint64_t{cut.tiles} * tiles_sent(F);
    Positions advance{0, {Writes != Pattern::scatter ? places : 0, kScatters ? places : 0}};
    if constexpr (Writes == Pattern::root_multicasts) advance.tiles[kScatter] = Receipts{cut}.count();
    if (!streams.open(advance, starts_ && !kScatters)) return false;
    if constexpr (Writes == Pattern::root_multicasts) streams.skip(advance, ~root_, 0);
    if constexpr (Writes == Pattern::root_scatters) streams.skip(advance, root_, ~root_);
    return true;
  }

  /// Meets the other blocks before a step, and so vouches for what the earlier ones have written.
  template <class P, Format F>
  TUTTI_DEVICE bool meet(Streams<P, F>& streams, const Chunking& cut, std::uint32_t step) const {
    const std::uint32_t step_tiles = cut.chunk_tiles * cut.blocks;
    const std::uint32_t first_stage = least(step * step_tiles, cut.tiles);
    const std::uint32_t multicast = kTwoHops ? (step - cut.lag) * step_tiles : first_stage;
    return streams.meet(multicasts() ? multicast : 0, scatters() ? first_stage : 0);
  }

 private:
  static constexpr bool kScatters = kTwoHops || Writes == Pattern::scatter;
  static constexpr bool kHasRoot = Writes == Pattern::root_multicasts || Writes == Pattern::root_scatters;

  RankSet root_;
  bool starts_;
};

/// Runs an algorithm's stages on each chunk of a call, as `stage(streams, chunk)`. Every stage but the last writes
/// tiles, and the next reads the peers' a lag later, so the wire is busy meanwhile. Where the pattern has a root, the
/// first stage is the root's alone.
template <class P, Pattern Writes, Format F = Format::plain, class First, class... Rest>
TUTTI_DEVICE void pipeline(const GroupView& view, const Call& call, First first, Rest... rest) {
  const Chunking& cut = call.chunking;
  const Role<Writes> role{view.rank, call.root};
  const Receipts receipts{cut};
  const std::uint32_t last_writes = cut.steps + (Role<Writes>::kTwoHops ? cut.lag : 0);

  Streams<P, F> streams{view, call};
  P::await_last_kernel();
  if constexpr (requires { first.prepare(streams); })
    if (role.starts()) first.prepare(streams);
  const bool is_open = role.open(streams, cut);
  std::uint32_t next_meeting = cut.lag + cut.period;
  TUTTI_ROLLED
  for (std::uint32_t step = 0, unposted = 0; is_open && step < last_writes + cut.lag; ++step) {
    if (__builtin_expect(step == next_meeting, false) && step < last_writes) {
      if (!role.meet(streams, cut, step)) break;
      next_meeting += cut.period;
    }
    std::uint32_t own = step;
    const auto run = [&](auto& stage, bool takes_part = true) {
      if (takes_part) for_each_chunk<P>(cut, own, [&](const Chunk& chunk) { stage(streams, chunk); });
      own -= cut.lag;  // which wraps until the stage is due
    };
    run(first, role.starts());
    if (step == cut.lag) streams.check_headers();
    if constexpr (Writes == Pattern::root_multicasts) receipts.trade(streams, step);
    (run(rest), ...);
    if (!P::kOnHost || step >= last_writes) continue;
    unposted += cut.chunk_tiles * cut.blocks * tiles_sent(F);
    if (unposted >= kTilesBetweenProgress || step + 1 == cut.steps || step + 1 == last_writes)
      streams.progress(), unposted = 0;
  }
  streams.close();
}

/// A stage that calls `work(streams, tile)` on each tile.
template <class P, Format F = Format::plain, class Work>
TUTTI_DEVICE auto each_tile(int spread, Work work) {
  return [=](Streams<P, F>& streams, const Chunk& chunk) {
    chunk.for_each_tile(streams, spread, [&](const Tile& tile) { work(streams, tile); });
  };
}

template <class Chosen, class Otherwise>
TUTTI_DEVICE auto either(bool condition, Chosen chosen, Otherwise otherwise) {
  return [=](auto& streams, const Chunk& chunk) { condition ? chosen(streams, chunk) : otherwise(streams, chunk); };
}

/// A stage, but for the host's runs of plain tiles, which go to `work(run)`.
template <class P, Format F, class Stage, class Work>
TUTTI_DEVICE auto with_runs(const Call& call, int spread, Stage stage, Work work) {
  if constexpr (P::kOnHost && F == Format::plain) {
    return [=, &call](Streams<P>& streams, const Chunk& chunk) {
      stage(streams, chunk.after_run(streams, call, spread, work));
    };
  } else {
    return stage;
  }
}

/// The stage that sends the call's input to every peer. A GPU's warp asks for its next tile's input a step ahead, and
/// for its first while the block takes the streams over.
template <class P, class Value, Format F>
class MulticastInput {
 public:
  TUTTI_DEVICE explicit MulticastInput(const Call& call) : call_(call) {}

  TUTTI_DEVICE void prepare(const Streams<P, F>& streams) {
    if constexpr (!P::kOnHost) {
      const std::uint32_t skipped = streams.warp().index() * data_bytes(F);
      for_each_chunk<P>(call_.chunking, step_++, [&](const Chunk& chunk) {
        const Input<P, Value> in{call_.in, chunk.range.begin + skipped, static_cast<int>(chunk.range.bytes - skipped)};
        for_each_pack<P, Value>([&](std::uint32_t at) { next_ = in(at); });
      });
    }
  }

  TUTTI_DEVICE void operator()(Streams<P, F>& streams, const Chunk& chunk) {
    if constexpr (P::kOnHost) {
      const auto send = each_tile<P, F>(1, [&](Streams<P, F>&, const Tile& tile) {
        streams.template to_all<Value>(tile).fill(Input<P, Value>{call_.in, tile.begin, tile.left});
      });
      with_runs<P, F>(call_, 1, send, [&](const auto& run) { run.multicast(call_.in); })(streams, chunk);
    } else {
      chunk.for_each_tile(streams, 1, [&](const Tile& tile) {
        const Input<P, Value> in{call_.in, tile.begin, tile.left};
        const bool has_it = tile.index == chunk.first_tile + streams.warp().index();
        streams.template to_all<Value>(tile).fill([&](std::uint32_t at) { return has_it ? next_ : in(at); });
      });
      prepare(streams);
    }
  }

 private:
  const Call& call_;
  std::uint32_t step_ = 0;
  Value next_{};
};

/// Sends each peer `input_for(peer)`. A GPU's thread asks for several peers' packs at once.
template <class Value, class P, Format F, class InputFor>
TUTTI_DEVICE void scatter(Streams<P, F>& streams, const GroupView& view, const Tile& tile, InputFor input_for) {
  constexpr int kBatch = F == Format::plain ? P::kLoadsInFlight : 1;
  for (int first = 1; first < view.size; first += kBatch) {
    // From the next rank up, as the proxy posts them.
    const auto peer = [&](int i) {
      return view.rank + first + i - (view.rank + first + i < view.size ? 0 : view.size);
    };
    if constexpr (P::kOnHost) {
      for (int i = 0; i < kBatch && first + i < view.size; ++i)
        streams.template to_peer<Value>(peer(i), tile).fill(input_for(peer(i)));
    } else {
      for_each_pack<P, Value>([&](std::uint32_t at) {
        Value packs[kBatch]{};
        TUTTI_UNROLL
        for (int i = 0; i < kBatch; ++i)
          if (first + i < view.size) packs[i] = input_for(peer(i))(at);
        TUTTI_UNROLL
        for (int i = 0; i < kBatch; ++i)
          if (first + i < view.size) streams.template to_peer<Value>(peer(i), tile).put(at, packs[i]);
      });
    }
  }
}

}  // namespace tutti::detail
