// How the lanes that share a tile write it, and wait for it. They make each call together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/protocol/buffers.hpp"
#include "tutti/detail/protocol/bundle_codec.hpp"
#include "tutti/detail/protocol/group_view.hpp"
#include "tutti/detail/protocol/tile_codec.hpp"

namespace tutti::detail {

template <class P, Format F>
using Packer = std::conditional_t<P::kOnHost, VectorPacker<P, F>, LanePacker<P, F>>;

/// What a thread takes of a tile at a time.
template <class P>
TUTTI_HOST_DEVICE constexpr int pack_bytes(Format format) {
  return P::kPackBytes * (P::kOnHost ? 1 : data_tiles(format));
}

/// A tile in an inbound ring.
struct Source {
  TUTTI_DEVICE const std::byte* tile() const { return ring + place.offset; }
  /// The first word of its last pack, which may land before the others.
  template <class P>
  TUTTI_DEVICE std::uint64_t last_word() const {
    return P::template load_words<WordPair>(tile() + kTileDataBytes).part[0];
  }
  template <class P>
  TUTTI_DEVICE bool has_begun() const {
    return (last_word<P>() & kLapBit) == place.lap;
  }

  const std::byte* ring;
  RingPlace place;
};

/// Those of a set for which `holds(member)`, which a warp's lanes work out side by side.
template <class P, class Holds>
TUTTI_DEVICE std::uint32_t those_of(std::uint32_t set, Holds holds) {
  if constexpr (P::kOnHost) {
    for (std::uint32_t left = set; left != 0; left &= left - 1)
      if (const int member = __builtin_ctz(left); !holds(member)) set ^= only(member);
    return set;
  } else {
    const int member = P::thread() % P::kLanes;
    return P::vote(contains(set, member) && holds(member));
  }
}

/// Once one of its waits has failed, it waits for nothing and writes nothing. So an algorithm can run on to its end,
/// and what it makes of missing data reaches no peer.
template <class P>
class TileWarp {
 public:
  TUTTI_DEVICE explicit TileWarp(const GroupView& view) : view_(view) {}

  static TUTTI_DEVICE std::uint32_t lane() { return static_cast<std::uint32_t>(P::thread()) % P::kLanes; }
  static TUTTI_DEVICE std::uint32_t count() { return static_cast<std::uint32_t>(P::threads()) / P::kLanes; }
  TUTTI_DEVICE std::uint32_t index() const { return index_; }
  /// A block's last warp, which most often has no tile of data.
  TUTTI_DEVICE bool minds_headers() const { return index_ == count() - 1; }

  TUTTI_DEVICE bool has_failed() const { return has_failed_; }
  TUTTI_DEVICE bool is_aborted() const { return P::vote(P::load_acquire(&view_.head().abort) != 0) != 0; }
  TUTTI_DEVICE void fail() { has_failed_ = true; }
  /// Reports a fault and stays until the proxy has acted on it, so that `check()` knows by the time the kernel ends.
  TUTTI_DEVICE void fail(std::uint64_t& report, Fault fault) {
    if (lane() == 0) P::store_release(&report, static_cast<std::uint64_t>(fault));
    for (std::uint64_t polls = 0; !is_aborted(); ++polls) P::relax(polls);
    fail();
  }

  /// Polls the network in the proxy's place, if this platform does. True if anything moved.
  TUTTI_DEVICE bool progress() const {
    if constexpr (P::kOnHost) return view_.inline_progress && view_.inline_progress->progress();
    return false;
  }

  /// Waits until `poll()`, which returns a bit for each thing that is missing, finds none. A long wait calls
  /// `tell(missing)` every so often, and `tell(0)` when it ends.
  template <class Poll, class Tell>
  TUTTI_DEVICE void await(Poll poll, Tell tell) {
    for (std::uint64_t polls = 0;;) {
      const std::uint32_t missing = poll();
      if (__builtin_expect(missing == 0 && polls < kPollsBetweenChecks, true) || has_failed_) return;
      if (__builtin_expect(missing == 0 || ++polls % kPollsBetweenChecks == 0, false)) {
        tell(missing);
        has_failed_ = missing != 0 && is_aborted();
        if (missing == 0 || has_failed_) return;
      }
      if (!progress()) P::relax(polls);
    }
  }

  /// Waits for the tiles `source(i)` with a bit in `missing`. For the host.
  template <class Locate, class Tell>
  TUTTI_DEVICE void await_tiles(std::uint32_t missing, Locate source, Tell tell) {
    const auto is_late = [&](int i) { return !VectorCodec<P>::is_whole(source(i).tile(), source(i).place.lap); };
    await([&] { return missing = those_of<P>(missing, is_late); }, tell);
  }

  /// Waits likewise on any platform, and returns a function that gives the pack `at` bytes into tile i. A
  /// GPU waits over a microsecond for host memory, so it asks for all at once. The host waits at a tile's first pack.
  template <class Value, int Count, class Locate, class Tell>
  TUTTI_DEVICE auto take(std::uint32_t missing, std::uint32_t at, Locate source, Tell tell) {
    if constexpr (P::kOnHost) {
      if (missing != 0 && at == 0) await_tiles(missing, source, tell);
      return [=](int i) { return VectorCodec<P>::template decode<Value>(source(i).tile(), at); };
    } else {
      Pack<LaneCodec<P>, Count> tiles;
      const auto poll = [&] {
        TUTTI_UNROLL
        for (int i = 0; i < Count; ++i)
          if (missing >> i & 1) tiles.part[i].load(source(i).tile(), at);
        std::uint32_t stale = 0;
        TUTTI_UNROLL
        for (int i = 0; i < Count; ++i) stale |= std::uint32_t{!tiles.part[i].shows(source(i).place.lap)} << i;
        return missing &= stale;
      };
      await(poll, tell);
      return [=](int i) { return tiles.part[i].template decode<Value>(at); };
    }
  }

  /// Waits likewise for the bundles that start at `source(i)`, and leaves them in `bundles`.
  template <Format F, int Count, class Locate, class Tell>
  TUTTI_DEVICE void take_bundles(Packer<P, F> (&bundles)[Count], std::uint32_t missing, Locate source, Tell tell) {
    if constexpr (P::kOnHost) {
      const auto is_late = [&](int i) { return !bundles[i].load(source(i).ring, source(i).place); };
      await([&] { return missing = those_of<P>(missing, is_late); }, tell);
    } else {
      const auto is_late = [&](int i) {
        return !Source{source(i).ring, source(i).place.after(tiles_sent(F) - 1)}.has_begun<P>();
      };
      bool has_tried = false;
      const auto poll = [&] {
        // Polls of whole bundles would take the bus from the data.
        if (const std::uint32_t late = has_tried ? those_of<P>(missing, is_late) : 0) return late;
        has_tried = true;
        const bool with_annexes = spills_;
        TUTTI_UNROLL
        for (int i = 0; i < Count; ++i)
          if (missing >> i & 1) bundles[i].load(source(i).ring, source(i).place, lane(), with_annexes);
        // One that is whole leaves `missing`, so the last word on spills is soon that of one which lacks its annex.
        TUTTI_UNROLL
        for (int i = 0; i < Count; ++i)
          if (missing >> i & 1 && bundles[i].is_whole(source(i).place, with_annexes, spills_)) missing ^= 1U << i;
        return missing;
      };
      await(poll, tell);
    }
  }

 private:
  template <class, class, Format>
  friend class TileWriter;

  const GroupView& view_;
  std::uint32_t index_ = P::warp();
  bool has_failed_ = false;
  bool spills_ = false;  // its last bundle did, in or out, and so the next probably will
};

/// Writes one tile. It must get every pack of it, in order.
template <class P, class Value, Format F = Format::plain>
class TileWriter {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the host's codec is a buffer
  TUTTI_DEVICE TileWriter(TileWarp<P>& warp, const Targets& targets) : warp_(warp), targets_(targets) {}

  TUTTI_DEVICE void put(std::uint32_t at, const Value& value) {
    if (warp_.has_failed()) return;
    if constexpr (F == Format::plain || P::kOnHost) {
      codec_.put(targets_, at, value);
    } else {
      warp_.spills_ = codec_.put(targets_, at, value);
    }
  }

  /// Puts `make(at)` for each pack.
  template <class Make>
  TUTTI_DEVICE void fill(Make make) {
    if constexpr (P::kOnHost && std::is_same_v<Make, Input<P, Value>>)
      if (make.left() >= data_tiles(F) * int{kTileBytes} && !warp_.has_failed())
        return TileCodec::write(targets_, make.data());
    for_each_pack<P, Value, F>([&](std::uint32_t at) { put(at, make(at)); });
  }

  /// For the host: writes this tile and those after it, from data `stride` bytes apart.
  TUTTI_DEVICE void fill_run(std::uint32_t count, const std::byte* from, std::size_t stride) {
    for (; count != 0 && !warp_.has_failed(); --count, from += stride, targets_.place.advance())
      TileCodec::write(targets_, from);
  }

 private:
  using TileCodec = std::conditional_t<F != Format::plain, Packer<P, F>,
                                       std::conditional_t<P::kOnHost, VectorCodec<P>, LaneCodec<P>>>;

  TileWarp<P>& warp_;
  Targets targets_;
  TileCodec codec_;
};

/// A header travels as the first 16 bytes of a tile.
template <class P>
using HeaderPack = Words<P, std::uint64_t, P::kPackBytes / sizeof(std::uint64_t)>;

template <class P>
TUTTI_DEVICE void put_header(TileWriter<P, HeaderPack<P>>&& writer, Header header) {
  using Word = P::template Lanes<std::uint64_t>;
  writer.fill([=](std::uint32_t at) {
    HeaderPack<P> pack;
    TUTTI_UNROLL
    for (Word& word : pack.part) word = Word{};
    if constexpr (P::kOnHost) {
      if (at == 0) pack.part[0] = Word{header.count, header.shape};
    } else {
      if (at == 0) pack = {{header.count, header.shape}};
    }
    return pack;
  });
}

template <class P>
TUTTI_DEVICE void store_header(Header& to, Header header) {
  P::store_relaxed(&to.count, header.count), P::store_relaxed(&to.shape, header.shape);
}

}  // namespace tutti::detail
