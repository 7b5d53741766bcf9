// One collective's use of the tile streams.
//
// A rank writes a position only once all its blocks have read up to a lead before it. A peer's tiles therefore show how
// far that peer has read, and no credits are needed as long as every rank hears from every other in each call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/protocol/arrivals.hpp"
#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/grid.hpp"
#include "tutti/detail/protocol/poison.hpp"

namespace tutti::detail {

/// The same tile of each stream that a call uses, or in a packed call the same bundle.
struct Tile {
  std::uint32_t index;  // in the call
  std::uint32_t marks;
  std::uint64_t begin;  // where its data starts
  int left;             // how many bytes its chunk has from there on
  std::uint32_t end;    // the index that follows its chunk
};

template <class P, Format F = Format::plain>
class Streams {
 public:
  /// `WholeTiles` for a GPU, which waits for them as it loads them.
  class Arrivals {
   public:
    TUTTI_DEVICE Arrivals(Streams& streams, StreamKind kind, std::uint32_t index, RankSet from)
        : senders(from),
          size(streams.view_.size),
          streams_(streams),
          from_(streams.sources(kind, index * kSent)),
          kind_(kind),
          index_(index) {}

    template <class Value, class Visit>
    TUTTI_DEVICE void for_each_rank(std::uint32_t at, const Value& own, Visit visit) const {
      constexpr int kBatch = F == Format::f32 ? 1 : P::kLoadsInFlight;
      await_turn();
      for (int first = 0; first < size; first += kBatch) {
        const auto tell = [&](RankSet missing) {
          // Those of later batches may be late too.
          const auto is_late = [&](int peer) { return !from_(peer).template has_begun<P>(); };
          streams_.tell(missing ? missing << first | those_of<P>(senders, is_late) : 0, index_);
        };
        const RankSet missing = senders >> first & (only(kBatch) - 1);
        if constexpr (F == Format::plain) {
          const auto pack_of = streams_.warp_.template take<Value, kBatch>(missing, at, source(first), tell);
          TUTTI_UNROLL
          for (int i = 0; i < kBatch; ++i) {
            if (first + i >= size) break;
            visit(first + i, missing >> i & 1 ? pack_of(i) : own);
          }
        } else {
          LanePacker<P, F> bundles[kBatch];
          streams_.warp_.template take_bundles<F>(bundles, missing, source(first), tell);
          // They move up through the registers, since the code for one is long.
          TUTTI_ROLLED
          for (int each = first; each < least(first + kBatch, size); ++each) {
            visit(each, contains(senders, each) ? bundles[0].template decode<Value>(at) : own);
            TUTTI_UNROLL
            for (int i = 1; i < kBatch; ++i) bundles[i - 1] = bundles[i];
          }
        }
      }
      if (horizon() != 0 && at == 0) P::raise_to(front(), position());
    }

    RankSet senders;
    int size;

   private:
    TUTTI_DEVICE auto source(int first) const {
      return [from = from_, first](int i) { return from(first + i); };
    }

    TUTTI_DEVICE std::uint32_t horizon() const { return streams_.call_.chunking.horizon; }
    TUTTI_DEVICE std::uint64_t* front() const { return &streams_.view_.state->fronts[kind_]; }
    TUTTI_DEVICE std::uint64_t position() const { return streams_.grid_.origin().tiles[kind_] + index_; }

    /// Tiles come nearly in order, and polls of those that cannot have come yet take the bus from the data. So a warp
    /// that is far ahead watches the device's own memory instead, though not for long.
    TUTTI_DEVICE void await_turn() const {
      constexpr int kMostLooks = 256;
      if (horizon() == 0 || index_ < horizon()) return;
      TUTTI_ROLLED
      for (int looks = 0; looks < kMostLooks && P::vote(P::load_relaxed(front()) + horizon() < position());) ++looks;
    }

    Streams& streams_;
    Sources from_;
    StreamKind kind_;
    std::uint32_t index_;
  };

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init,*.UninitializedObject): the host's bundles are buffers
  TUTTI_DEVICE Streams(const GroupView& view, const Call& call)
      : view_(view), call_(call), warp_(view), grid_(view, call.chunking.blocks) {}

  /// Takes so many places of each kind, and sends the header ahead of them. It goes out with the first piece of the
  /// multicast, or alone unless the call `starts_with_multicast`. False if the communicator has failed.
  TUTTI_DEVICE bool open(Positions advance, bool starts_with_multicast) {
    const bool is_alone = !starts_with_multicast || advance.tiles[kMulticast] == 0;
    advance.calls = 1, ++advance.tiles[kMulticast];
    if (!grid_.enter(warp_)) return false;
    if (P::block() != 0 || !warp_.minds_headers()) return true;

    P::order_calls();
    const Header own = header();
    const RingPlace first{position(kMulticast, 0) + kHeader, view_.multicast.tiles};
    put_header<P>({warp_, {view_.multicast.to, view_.copies, first, call_.chunking.marks | (is_alone ? kFlush : 0)}},
                  own);
    if (view_.outbound) announce(own, advance);
    if (warp_.lane() == 0) grid_.claim(advance);
    return true;
  }

  /// After `open`: these ranks leave their places of each kind unwritten, but for the header.
  TUTTI_DEVICE void skip(const Positions& advance, RankSet in_multicast, RankSet in_scatter) {
    if (!warp_.minds_headers()) return;
    grid_.skip(warp_, [&](int kind, int rank) {
      return contains(kind == kMulticast ? in_multicast : in_scatter, rank) ? advance.tiles[kind] : 0;
    });
  }

  /// Fails the communicator unless every peer makes the same call. Every block hears of it, so that none takes another
  /// call's data for a result. It must come before the block's first wait for data, which may never end.
  TUTTI_DEVICE void check_headers() {
    if (warp_.minds_headers() && view_.outbound) grid_.check_once(warp_, [&] { compare_headers(); });
  }

  /// Ends the call. If it has failed, every bit of its outputs is set.
  TUTTI_DEVICE void close() {
    grid_.leave(warp_, [&] {
      poison<P>(call_.out, call_.out_bytes);
      if (call_.residual) poison<P>(call_.residual, call_.out_bytes);
    });
  }

  template <class Value>
  TUTTI_DEVICE TileWriter<P, Value, F> to_all(const Tile& tile) {
    return writer<Value>(view_.multicast, 0, view_.copies, position(kMulticast, tile.index), tile.marks,
                         view_.state->annex_laps.multicast);
  }
  template <class Value>
  TUTTI_DEVICE TileWriter<P, Value, F> to_peer(int peer, const Tile& tile) {
    return writer<Value>(view_.scatter, peer, 1, position(kScatter, tile.index), tile.marks,
                         view_.state->annex_laps.scatter[peer]);
  }
  template <class Value>
  TUTTI_DEVICE TileWriter<P, Value, F> to_neighbour(int direction, std::uint32_t index, std::uint32_t marks) {
    return writer<Value>(view_.neighbours, direction, 1, position(kNeighbour, index), marks);
  }

  /// Sends every peer an empty tile, at so many places into the call's scatter.
  TUTTI_DEVICE void send_receipt(std::uint32_t places) {
    const RingPlace place{position(kScatter, 0) + places, view_.scatter.tiles};
    TUTTI_ROLLED
    for (int peer = 0; peer < view_.size; ++peer)
      if (peer != view_.rank) put_header<P>({warp_, {&view_.scatter.to[peer], 1, place, kFlush}}, {});
  }

  // A tile from every peer, or from those that are named. A call must name the same throughout.

  TUTTI_DEVICE auto multicast(const Tile& tile, RankSet from = ~0U) {
    return arrivals(kMulticast, tile, from & peers());
  }
  TUTTI_DEVICE auto scattered(const Tile& tile, RankSet from = ~0U) { return arrivals(kScatter, tile, from & peers()); }

  /// Waits for every peer's tile at so many places into the call, but takes no data of it.
  TUTTI_DEVICE void await_unread(StreamKind kind, std::uint32_t places) {
    await_peers(places, [from = sources(kind, places)](int peer) { return !from(peer).template has_begun<P>(); });
  }

  /// A pack of each of `count` tiles that travel in `direction`, and so come from the rank `sender`.
  template <class Value, int Most>
  TUTTI_DEVICE auto from_neighbour(int direction, int sender, std::uint32_t index, int count, std::uint32_t at) {
    const std::uint32_t first = position(kNeighbour, index);
    return warp_.template take<Value, Most>(
        only(count) - 1, at,
        [first, ring = view_.neighbours.from[direction], tiles = view_.neighbours.tiles](int i) {
          return Source{ring, {first + i, tiles}};
        },
        [&](RankSet missing) { tell(missing ? only(sender) : 0, index); });
  }

  /// Waits until no peer `is_late(peer)` with the part `index` of the call. False if the warp has failed.
  template <class IsLate>
  TUTTI_DEVICE bool await_peers(std::uint32_t index, IsLate is_late, RankSet among = ~0U) {
    RankSet missing = among & peers();
    warp_.await([&] { return missing = those_of<P>(missing, is_late); }, [&](RankSet late) { tell(late, index); });
    return !warp_.has_failed();
  }

  /// Grid::meet. It spares the proxy a look at the call's first tiles of two kinds, which have been written by now.
  TUTTI_DEVICE bool meet(std::uint32_t multicast_tiles = 0, std::uint32_t scatter_tiles = 0) {
    return grid_.meet(warp_, [&] {
      if (!view_.proxied) return;
      P::store_release(&view_.head().fenced[kMulticast], start(kMulticast) + multicast_tiles * kSent);
      if (scatter_tiles != 0) P::store_release(&view_.head().fenced[kScatter], start(kScatter) + scatter_tiles * kSent);
    });
  }
  /// A barrier of this block. False if one of its warps has failed.
  TUTTI_DEVICE bool sync_block() const { return P::all(!warp_.has_failed()); }
  TUTTI_DEVICE const TileWarp<P>& warp() const { return warp_; }
  TUTTI_DEVICE void progress() const { warp_.progress(); }

 private:
  /// The header comes before multicast tile 0, so its index is -1.
  static constexpr std::uint32_t kHeader = ~0U;
  static constexpr std::uint32_t kSent = tiles_sent(F);

  TUTTI_DEVICE Header header() { return with_refusals(call_.header, grid_.refusals()); }
  TUTTI_DEVICE RankSet peers() const { return peers_of(view_.rank, view_.size); }

  /// Of the call's first tile of data, in a stream that has skipped nothing.
  TUTTI_DEVICE std::uint64_t origin(StreamKind kind) { return grid_.origin().tiles[kind] + (kind == kMulticast); }
  /// The same in this rank's own.
  TUTTI_DEVICE std::uint64_t start(StreamKind kind) {
    return origin(kind) - (kind < Skipped::kKinds ? grid_.skipped().tiles[kind][view_.rank] : 0);
  }
  TUTTI_DEVICE std::uint32_t position(StreamKind kind, std::uint32_t index) {
    return static_cast<std::uint32_t>(start(kind)) + index * kSent;
  }
  TUTTI_DEVICE Sources sources(StreamKind kind, std::uint32_t places) {
    const Rings<kMaxRanks>& rings = kind == kMulticast ? view_.multicast : view_.scatter;
    return {rings.from, grid_.skipped().tiles[kind], static_cast<std::uint32_t>(origin(kind)) + places, rings.tiles};
  }

  template <class Value, int Count>
  TUTTI_DEVICE TileWriter<P, Value, F> writer(const Rings<Count>& rings, int first, int copies, std::uint32_t position,
                                              std::uint32_t marks, std::uint64_t* annex_laps = nullptr) {
    return {warp_, {&rings.to[first], copies, {position, rings.tiles}, marks, annex_laps}};
  }

  /// The host waits here for all the rest of the chunk, which keeps calls out of its inner loops.
  TUTTI_DEVICE auto arrivals(StreamKind kind, const Tile& tile, RankSet senders) {
    [[maybe_unused]] const Sources from = sources(kind, tile.index * kSent);
    if constexpr (P::kOnHost && F != Format::plain) {
      const auto is_late = [&](int peer) { return !bundles_[peer].load(from(peer).ring, from(peer).place); };
      await_peers(tile.index, is_late, senders);
      return WholeBundles<P, F>{bundles_, senders, view_.size};
    } else if constexpr (P::kOnHost) {
      const auto is_late = [&](int peer) {
        return !VectorCodec<P>::are_whole(from(peer).ring, from(peer).place, tile.end - tile.index);
      };
      if (tile.index >= whole_[kind]) await_peers(tile.index, is_late, senders), whole_[kind] = tile.end;
      return WholeTiles<P>{from, senders, view_.size};
    } else {
      return Arrivals{*this, kind, tile.index, senders};
    }
  }

  /// As one line, which a GPU writes at once.
  TUTTI_DEVICE void announce(Header own, const Positions& advance) {
    const Positions& origin = grid_.origin();
    CallStart start{origin.calls + 1, own, {}};
    TUTTI_UNROLL
    for (int kind = 0; kind < kCollectiveStreams; ++kind) start.ends[kind] = origin.tiles[kind] + advance.tiles[kind];
    using Line = Pack<std::uint64_t, sizeof start / sizeof start.call>;
    const auto line = __builtin_bit_cast(Line, start);
    for (std::uint32_t at = warp_.lane(); at < Line::kCount; at += P::kLanes) {
      std::uint64_t word = 0;
      TUTTI_UNROLL
      for (std::uint32_t i = 0; i < Line::kCount; ++i) word = i == at ? line.part[i] : word;
      P::store_relaxed(reinterpret_cast<std::uint64_t*>(&view_.head().started) + at, word);
    }
  }

  /// Each lane reads one peer's.
  TUTTI_DEVICE void compare_headers() {
    CallReport& report = view_.head().report;
    // The kernel may have been queued before a failure. This load's latency hides behind the headers'.
    const std::uint64_t abort = P::take_over(&view_.head().abort);
    const Header own = header();
    const Sources from = sources(kMulticast, kHeader);
    RankSet missing = peers();
    bool differs = false;
    const auto has_arrived = [&](int peer) {
      Header theirs{};
      if (!load_first_pack<P>(from(peer).ring, from(peer).place, theirs.count, theirs.shape)) return false;
      if (theirs.differs_from(own)) store_header<P>(report.theirs[peer], theirs), differs = true;
      return true;
    };
    warp_.await([&] { return missing &= ~those_of<P>(missing, has_arrived); },
                [&](RankSet late) { tell(late, kHeader); });
    P::order_calls();
    if (P::vote(abort != 0)) warp_.fail();
    if (P::vote(differs)) warp_.fail(report.fault, Fault::disagreement);
  }

  /// Shows the watchdog whom this warp waits for. If it clears a peer that another warp still waits for, that one soon
  /// sets it again.
  TUTTI_DEVICE void tell(RankSet late, std::uint32_t index) {
    CallReport& report = view_.head().report;
    TUTTI_ROLLED
    for (int peer = static_cast<int>(warp_.lane()); peer < view_.size; peer += P::kLanes)
      if (contains(late | told_, peer)) P::store_relaxed(&report.late.from[peer], contains(late, peer));
    if (late == 0 && warp_.lane() == 0) P::store_relaxed(&report.resumed, index);
    told_ = late;
  }

  const GroupView& view_;
  const Call& call_;
  TileWarp<P> warp_;
  Grid<P> grid_;
  RankSet told_ = 0;
  std::uint32_t whole_[kScatter + 1]{};  // up to which index the host has seen all peers' tiles
  std::conditional_t<P::kOnHost && F != Format::plain, VectorPacker<P, F>[kMaxRanks], bool> bundles_;
};

}  // namespace tutti::detail
