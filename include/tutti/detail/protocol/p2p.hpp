// Send and recv. A message is cut into slices, and slice j goes through channel j mod the number of channels.
//
// Each queue of a channel is a tile stream, in which a slice is a header and then its data. These streams go one way,
// so the receiver answers with credits: how far it has read. A block never waits for one queue while another can move,
// so its messages progress together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/buffers.hpp"
#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/grid.hpp"
#include "tutti/detail/protocol/poison.hpp"

namespace tutti::detail {

/// What a poll has come to. Of several, the least counts.
enum class Poll { failed, moved, waiting, done };

/// One channel's queues, served by one block. Thread q looks after queue q.
template <class P>
class Channel {
 public:
  TUTTI_DEVICE void open(const GroupView& view, const TransferCall& call, TileWarp<P>& warp, int index) {
    view_ = &view, call_ = &call, warp_ = &warp, index_ = index;
    for_each_queue([&](int queue, Cursor& cursor) {
      cursor.message = call.firsts[queue], cursor.is_ready = cursor.has_told = false;
      if (has_work(queue)) {
        cursor.position = P::load_relaxed(saved_position(queue));
        cursor.refusals = static_cast<std::uint32_t>(P::load_relaxed(&call.refusals[queue])) +
                          call.refused_before[queue] * kRefusedBefore;
      }
      seek(queue);
    });
  }

  /// Moves a slice of each queue that is ready for it. `polls` counts those since any was.
  TUTTI_DEVICE Poll poll(std::uint64_t polls) {
    // After a failure the data may be spoilt. On a GPU the last thread has no queue to poll meanwhile.
    const bool looks = (polls == 1 || polls % kPollsBetweenChecks == 0) && P::thread() == P::threads() - 1;
    const bool is_aborted = looks && view_->outbound && P::load_acquire(&view_->head().abort);
    bool done = true;
    bool stalled = true;
    for_each_queue([&](int queue, Cursor& cursor) {
      cursor.is_ready = has_work(queue) && is_ready(queue);
      done &= !has_work(queue), stalled &= !cursor.is_ready;
      if (polls % kPollsBetweenChecks == 0 && has_work(queue) && !cursor.is_ready) tell(queue, true);
    });
    if (P::all(done)) return Poll::done;
    if (!P::all(!is_aborted)) return warp_->fail(), Poll::failed;
    if (P::all(stalled)) return Poll::waiting;

    for (int queue = 0; queue < 2 * view_->size; ++queue)
      if (cursor(queue).is_ready) move_slice(queue);
    if (!P::all(!warp_->has_failed())) return warp_->fail(), Poll::failed;
    for_each_queue([&](int queue, const Cursor& cursor) {
      if (cursor.is_ready) finish_slice(queue);
    });
    return Poll::moved;
  }

 private:
  template <Format F>
  using Value = Words<P, std::byte, pack_bytes<P>(F)>;
  /// The other half of the ring is for what the proxy may have to replay.
  static constexpr std::uint32_t kLead = kChannelTiles / 2;

  struct Cursor {
    std::uint64_t position;  // in the stream
    std::uint64_t offset;    // of the next slice, in its message
    std::uint32_t refusals;
    int message;
    Format format;  // of the next slice. An incoming one's is known once it `is_ready`.
    bool is_ready, has_told;
  };

  template <class Work>
  TUTTI_DEVICE void for_each_queue(Work work) {
    for (int queue = P::thread(); queue < 2 * view_->size; queue += P::threads()) work(queue, cursor(queue));
  }

  TUTTI_DEVICE Cursor& cursor(int queue) { return cursors_.get().part[queue]; }
  TUTTI_DEVICE bool has_work(int queue) { return cursor(queue).message != call_->firsts[queue + 1]; }
  TUTTI_DEVICE const Message& message(int queue) { return call_->messages[cursor(queue).message]; }
  TUTTI_DEVICE Header header(int queue) { return with_refusals(message(queue).header(), cursor(queue).refusals); }
  TUTTI_DEVICE std::uint64_t* saved_position(int queue) const { return call_->positions + index_ * kQueues + queue; }
  TUTTI_DEVICE QueueReport& report(int queue) const { return view_->head().queue_reports[index_][queue]; }
  TUTTI_DEVICE const TransferCall::Peer& peer(int queue) const { return call_->peers[peer_of(queue)]; }
  TUTTI_DEVICE std::uint32_t ring_offset() const { return index_ * bytes_with_annexes(kChannelTiles); }

  /// To the next message that has a slice for this channel. An empty one has one for the first.
  TUTTI_DEVICE void seek(int queue) {
    for (; has_work(queue); ++cursor(queue).message) {
      const std::uint64_t bytes = message(queue).bytes;
      cursor(queue).offset = index_ * slice_bytes_of(bytes), cursor(queue).format = message(queue).format;
      if (index_ == 0 || cursor(queue).offset < bytes) return;
    }
  }

  // Of the next slice.

  TUTTI_DEVICE Format format(int queue) { return cursor(queue).format; }
  TUTTI_DEVICE int slice_bytes(int queue) {
    const std::uint64_t bytes = message(queue).bytes;
    return static_cast<int>(least<std::uint64_t>(slice_bytes_of(bytes), bytes - cursor(queue).offset));
  }
  /// Its tiles of data, or its bundles.
  TUTTI_DEVICE std::uint32_t count(int queue, Format format) {
    return (slice_bytes(queue) + data_bytes(format) - 1) / data_bytes(format);
  }
  /// Its places in the ring, with its header's.
  TUTTI_DEVICE std::uint32_t places(int queue) { return 1 + count(queue, format(queue)) * tiles_sent(format(queue)); }
  TUTTI_DEVICE RingPlace place(int queue, std::uint32_t tile) {
    return {static_cast<std::uint32_t>(cursor(queue).position) + tile, kChannelTiles};
  }
  TUTTI_DEVICE Source source(int queue, std::uint32_t tile) {
    return {peer(queue).from + ring_offset(), place(queue, tile)};
  }

  /// How far the peer must have sent, or read.
  TUTTI_DEVICE std::uint64_t awaited(int queue) {
    const std::uint64_t last = cursor(queue).position + (is_incoming(queue) ? 1 : places(queue));
    return is_incoming(queue) ? last : last - least<std::uint64_t>(last, kLead);
  }
  /// A sender that has begun a slice has the credit for all of it, so the rest is sure to follow.
  TUTTI_DEVICE bool is_ready(int queue) {
    if (is_incoming(queue)) {
      const std::uint64_t word = source(queue, 0).template last_word<P>();
      cursor(queue).format = static_cast<Format>(marks_in({{word, 0}}) >> kFormatShift);
      return (word & kLapBit) == place(queue, 0).lap;
    }
    return P::load_acquire(&call_->peers[view_->rank].head->credits[index_].from[peer_of(queue)]) >= awaited(queue);
  }

  TUTTI_DEVICE void move_slice(int queue) {
    const auto tell_long_wait = [&](std::uint32_t missing) {
      if (missing != 0 && warp_->lane() == 0) tell(queue, true);
    };
    const Format packed = format(queue);
    if (is_incoming(queue)) {
      if (warp_->minds_headers()) check_header(queue, tell_long_wait);
      if (packed == Format::plain) read_tiles(queue, tell_long_wait);
      if (packed == Format::bf16) read_bundles<Format::bf16>(queue, tell_long_wait);
      if (packed == Format::f32) read_bundles<Format::f32>(queue, tell_long_wait);
      P::order_calls();
    } else {
      std::byte* const ring = peer(queue).to + ring_offset();
      P::order_calls();
      const std::uint32_t marks =
          static_cast<std::uint32_t>(packed) << kFormatShift | (slice_bytes(queue) == 0 ? kFlush : 0);
      if (warp_->minds_headers()) put_header<P>({*warp_, {&ring, 1, place(queue, 0), marks}}, header(queue));
      if (packed == Format::plain) write<Format::plain>(queue, &ring);
      if (packed == Format::bf16) write<Format::bf16>(queue, &ring);
      if (packed == Format::f32) write<Format::f32>(queue, &ring);
    }
  }

  template <Format F>
  TUTTI_DEVICE void write(int queue, std::byte* const* ring) {
    const std::uint32_t tiles = count(queue, F);
    std::uint64_t* const laps = view_->state->annex_laps.messages[index_][peer_of(queue)];
    for (std::uint32_t tile = warp_->index(); tile < tiles; tile += warp_->count()) {
      const int skipped = static_cast<int>(tile * data_bytes(F));
      TileWriter<P, Value<F>, F>{
          *warp_, {ring, 1, place(queue, 1 + tile * tiles_sent(F)), tile + 1 == tiles ? kFlush : 0, laps}}
          .fill(Input<P, Value<F>>{message(queue).data, cursor(queue).offset + skipped, slice_bytes(queue) - skipped});
    }
  }

  template <class Tell>
  TUTTI_DEVICE void read_tiles(int queue, Tell tell_long_wait) {
    constexpr int kBatch = P::kLoadsInFlight;
    const std::uint32_t tiles = count(queue, Format::plain);
    for (std::uint32_t first = warp_->index() * kBatch; first < tiles; first += warp_->count() * kBatch) {
      const auto output = [data = message(queue).data, begin = cursor(queue).offset + first * kTileDataBytes,
                           bytes = slice_bytes(queue) - static_cast<int>(first * kTileDataBytes)](int i) {
        return Output<P>{data, begin + i * kTileDataBytes, bytes - i * int{kTileDataBytes}};
      };
      const auto sources = [ring = source(queue, 0).ring,
                            position = static_cast<std::uint32_t>(cursor(queue).position) + 1 + first](int i) {
        return Source{ring, {position + i, kChannelTiles}};
      };
      const std::uint32_t wanted = (1U << least<std::uint32_t>(tiles - first, kBatch)) - 1;
      for_each_pack<P, Value<Format::plain>>(output(0).left(), [&](std::uint32_t at) {
        const auto pack_of = warp_->template take<Value<Format::plain>, kBatch>(wanted, at, sources, tell_long_wait);
        TUTTI_UNROLL
        for (int i = 0; i < kBatch; ++i) output(i).store(at, pack_of(i));
      });
    }
  }

  template <Format F, class Tell>
  TUTTI_DEVICE void read_bundles(int queue, Tell tell_long_wait) {
    for (std::uint32_t index = warp_->index(); index < count(queue, F); index += warp_->count()) {
      const int skipped = static_cast<int>(index * data_bytes(F));
      const Output<P, F> out{message(queue).data, cursor(queue).offset + skipped, slice_bytes(queue) - skipped};
      Packer<P, F> bundle[1];  // NOLINT(cppcoreguidelines-pro-type-member-init): the host's is a buffer
      warp_->template take_bundles<F>(
          bundle, 1, [first = source(queue, 1 + index * tiles_sent(F))](int) { return first; }, tell_long_wait);
      for_each_pack<P, Value<F>>(out.left(),
                                 [&](std::uint32_t at) { out.store(at, bundle[0].template decode<Value<F>>(at)); });
    }
  }

  template <class Tell>
  TUTTI_DEVICE void check_header(int queue, Tell tell_long_wait) {
    const Header own = header(queue);
    const Source first = source(queue, 0);
    Header theirs{};
    warp_->await([&] { return P::vote(!load_first_pack<P>(first.ring, first.place, theirs.count, theirs.shape)); },
                 tell_long_wait);
    if (warp_->has_failed() || !P::vote(theirs.differs_from(own))) return;
    if (warp_->lane() == 0) store_header<P>(report(queue).header, own), store_header<P>(report(queue).theirs, theirs);
    warp_->fail(report(queue).fault, Fault::disagreement);
  }

  /// Publishes the new position, behind all that the block did before its last barrier.
  TUTTI_DEVICE void finish_slice(int queue) {
    Cursor& at = cursor(queue);
    if (at.has_told) tell(queue, false);
    P::store_relaxed(saved_position(queue), at.position += places(queue));
    OutboundHead& head = view_->head();
    P::store_release(&(is_incoming(queue) ? head.read : head.sent)[index_].from[peer_of(queue)], at.position);
    if (is_incoming(queue) && peer(queue).head)
      P::store_release(&peer(queue).head->credits[index_].from[view_->rank], at.position);
    const std::uint64_t bytes = message(queue).bytes;
    at.offset += kChannels * slice_bytes_of(bytes);
    if (at.offset >= bytes) ++at.message, seek(queue);
  }

  TUTTI_DEVICE void tell(int queue, bool waits) {
    store_header<P>(report(queue).header, header(queue));
    P::store_release(&report(queue).awaited, waits ? awaited(queue) : 0);
    cursor(queue).has_told = waits;
  }

  const GroupView* view_ = nullptr;
  const TransferCall* call_ = nullptr;
  TileWarp<P>* warp_ = nullptr;
  int index_ = 0;
  P::template Shared<Pack<Cursor, kQueues>> cursors_;
};

/// A GPU's block serves one channel, and the host's one thread all of them in turn.
template <class P>
TUTTI_DEVICE void move_messages(const GroupView& view, const TransferCall& call, TileWarp<P>& warp) {
  const int count = P::kOnHost ? call.chunking.blocks : 1;
  Channel<P> channels[P::kOnHost ? kChannels : 1];
  for (int i = 0; i < count; ++i) channels[i].open(view, call, warp, P::block() + i);

  for (std::uint64_t polls = 1;; ++polls) {
    Poll all = Poll::done;
    for (int i = 0; i < count && all != Poll::failed; ++i) all = least(all, channels[i].poll(polls));
    if (all == Poll::failed || all == Poll::done) return;
    if (all == Poll::moved) polls = 0;
    if (!warp.progress() && all == Poll::waiting) P::relax(polls);
  }
}

template <class P>
TUTTI_DEVICE void transfer(const GroupView& view, const TransferCall& call) {
  P::await_last_kernel();
  TileWarp<P> warp{view};
  Grid<P> grid{view, call.chunking.blocks};
  if (grid.enter(warp)) {
    if (grid.leads(warp)) grid.claim({});
    move_messages(view, call, warp);
  }
  grid.leave(warp, [&] {
    for (int peer = 0; peer < view.size; ++peer)
      for (auto at = call.firsts[queue_of(peer, true)]; at != call.firsts[queue_of(peer, true) + 1]; ++at)
        poison<P>(call.messages[at].data, call.messages[at].bytes);
  });
}

}  // namespace tutti::detail
