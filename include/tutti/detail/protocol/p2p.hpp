// Send and recv. A message is cut into slices, and slice j goes through channel j mod the number of channels.
//
// Each queue of a channel numbers its slices, and has two slots. The receiver answers each slice with a credit, which
// lets the sender fill that slot again. A group never waits for one queue while another can move, so its messages
// progress together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/context.hpp"
#include "tutti/detail/protocol/payloads.hpp"
#include "tutti/detail/protocol/poison.hpp"

namespace tutti::detail {

/// What a poll has come to. Of several, the least counts.
enum class Poll { failed, moved, waiting, done };

/// One channel's queues, served by one thread group. Thread r looks after the two that join this rank and rank r.
template <class P>
class Channel {
 public:
  /// False if another kernel holds the context of the same index.
  TUTTI_DEVICE bool open(const GroupView& view, const TransferCall& call, int index) {
    call_ = &call, index_ = index;
    if (!context_.hold(view, index)) return false;
    for_each_queue([&](int queue, Cursor& cursor) {
      cursor.message = call.starts[queue], cursor.ready = false;
      if (has_work(queue)) {
        cursor.moved = P::load_relaxed(slices_moved(queue));
        cursor.refusals = static_cast<std::uint32_t>(P::load_relaxed(&call.refusals[queue])) +
                          call.refused_before[queue] * kRefusedBefore;
      }
      seek(queue);
    });
    return true;
  }
  TUTTI_DEVICE void close() const { context_.release(); }
  TUTTI_DEVICE bool progress() const { return context_.progress(); }

  /// Moves a slice of each queue that is ready for it. `polls` counts those since any was.
  TUTTI_DEVICE Poll poll(std::uint64_t polls) {
    bool done = true;
    bool stalled = true;
    for_each_queue([&](int queue, Cursor& cursor) {
      cursor.ready = has_work(queue) && P::load_acquire(&cell_for(queue)) >= awaited(queue);
      done &= !has_work(queue), stalled &= !cursor.ready;
      if (polls == kPollsBetweenChecks && has_work(queue)) describe(queue);
    });
    if (P::all(done)) return Poll::done;
    if (P::all(stalled)) return polls % kPollsBetweenChecks != 0 || P::all(is_well()) ? Poll::waiting : Poll::failed;

    // After a failure the data may be spoilt. These loads' latency hides behind the copies'.
    bool sound = is_well();
    for_each_queue([&](int queue, const Cursor& cursor) { sound &= !cursor.ready || inspect(queue); });
    for (int queue = 0; queue < 2 * view().size; ++queue)
      if (cursors_.get().part[queue].ready) copy_slice(queue);
    if (!P::all(sound)) {
      if (P::thread() == 0) context_.await_abort();
      return Poll::failed;
    }
    for_each_queue([&](int queue, const Cursor& cursor) {
      if (cursor.ready) finish_slice(queue);
    });
    return Poll::moved;
  }

 private:
  struct Cursor {
    std::uint64_t moved;   // slices, since set-up
    std::uint64_t offset;  // of the next one, in its message
    std::uint32_t refusals;
    int message;
    bool ready;
  };
  using HeaderWords = Pack<std::uint64_t, 2>;

  template <class Work>
  TUTTI_DEVICE void for_each_queue(Work work) {
    for_each_rank<P>(view().size, [&](int peer) {
      TUTTI_ROLLED
      for (int queue = queue_of(peer, false); queue <= queue_of(peer, true); ++queue) work(queue, cursor(queue));
    });
  }

  TUTTI_DEVICE const GroupView& view() const { return context_.view(); }
  TUTTI_DEVICE Cursor& cursor(int queue) { return cursors_.get().part[queue]; }
  TUTTI_DEVICE bool has_work(int queue) { return cursor(queue).message != call_->starts[queue + 1]; }
  TUTTI_DEVICE const Message& message(int queue) { return call_->messages[cursor(queue).message]; }
  TUTTI_DEVICE Header header(int queue) { return with_refusals(message(queue).header, cursor(queue).refusals); }
  TUTTI_DEVICE std::uint64_t* slices_moved(int queue) const { return call_->slices_moved + index_ * kQueues + queue; }
  TUTTI_DEVICE bool is_well() const { return P::thread() != 0 || !P::load_acquire(&context_.head().abort); }

  /// To the next message that has a slice for this channel. An empty one has one for the first.
  TUTTI_DEVICE void seek(int queue) {
    for (; has_work(queue); ++cursor(queue).message) {
      const std::uint64_t bytes = message(queue).header.count;
      cursor(queue).offset = index_ * slice_bytes_of(bytes);
      if (index_ == 0 || cursor(queue).offset < bytes) return;
    }
  }

  TUTTI_DEVICE std::uint32_t next_bytes(int queue) {
    const std::uint64_t bytes = message(queue).header.count;
    return static_cast<std::uint32_t>(least<std::uint64_t>(slice_bytes_of(bytes), bytes - cursor(queue).offset));
  }

  /// Where the next slice lies, in `parts` unless the proxy is to put it there.
  TUTTI_DEVICE std::byte* slot(std::byte* const* parts, int queue) {
    const int peer = peer_of(queue);
    const auto offset = [&](int rank) { return slice_offset(index_, cursor(queue).moved + 1, rank, view().size); };
    if (is_incoming(queue)) return parts[view().rank] + offset(peer);
    return contains(view().proxied, peer) ? view().outbound + offset(peer) : parts[peer] + offset(view().rank);
  }

  template <class Head>
  TUTTI_DEVICE std::uint64_t& cell_in(Head& head, bool of_slices, int rank) const {
    return (of_slices ? head.slices : head.credits)[index_].from[rank];
  }
  TUTTI_DEVICE InboundHead& head_of(int rank) const { return *reinterpret_cast<InboundHead*>(view().inbound[rank]); }

  /// What a queue waits on, and for: its next slice, or the credit for the last one in the same slot.
  TUTTI_DEVICE std::uint64_t& cell_for(int queue) const {
    return cell_in(head_of(view().rank), is_incoming(queue), peer_of(queue));
  }
  TUTTI_DEVICE std::uint64_t awaited(int queue) {
    const std::uint64_t moved = cursor(queue).moved;
    return is_incoming(queue) ? moved + 1 : moved - (moved != 0);
  }

  /// Reports a fault, and returns false, unless the signal and the header are what this rank expects.
  TUTTI_DEVICE bool inspect(int queue) {
    const Header own = header(queue);
    HeaderWords theirs{{own.count, own.shape}};
    if (is_incoming(queue)) theirs = P::template load_slot<HeaderWords>(slot(view().inbound, queue));
    const bool stray = P::load_relaxed(&cell_for(queue)) > awaited(queue) + 1;
    if (!stray && theirs.part[0] == own.count && theirs.part[1] == own.shape) return true;
    describe(queue);
    P::store_release(&context_.head().queue_reports[index_][queue].fault,
                     static_cast<std::uint64_t>(stray ? Fault::stray_signal : Fault::disagreement));
    return false;
  }

  TUTTI_DEVICE void copy_slice(int queue) {
    using Value = Words<P, std::byte, P::kPackBytes>;
    const std::uint32_t bytes = next_bytes(queue);
    if (bytes == 0) return;
    std::byte* const data = message(queue).data + cursor(queue).offset;
    std::byte* const payload = slot(view().buffers, queue) + kLineBytes;
    if (!is_incoming(queue)) {
      return for_each_pack<P, Value>(bytes, [=](std::uint32_t at, std::uint32_t valid) {
        P::store_slot(payload + at, P::template load_buffer<Value>(data + at, valid));
      });
    }
    // As if from rank 0 of two.
    for_each_arrived_pack<Value>(RecvSlots<P>{payload, 1, 2}, bytes,
                                 [=](std::uint32_t at, std::uint32_t valid, const auto& recv_slots) {
                                   recv_slots.for_each_rank(at, Value{}, [&](int rank, const Value& pack) {
                                     if (rank == 0) P::store_buffer(data + at, pack, valid);
                                   });
                                 });
  }

  /// Signals the slice or its credit, behind all that the group did before its last barrier.
  TUTTI_DEVICE void finish_slice(int queue) {
    const int peer = peer_of(queue);
    const bool sends = !is_incoming(queue);
    const std::uint64_t bytes = message(queue).header.count;
    if (sends) {
      std::byte* const line = slot(view().inbound, queue);
      P::store_slot(line, HeaderWords{{header(queue).count, header(queue).shape}});
      P::store_slot(line + sizeof(Header), HeaderWords{{next_bytes(queue), 0}});
    }
    Cursor& at = cursor(queue);
    P::store_relaxed(slices_moved(queue), ++at.moved);
    P::store_release(contains(view().proxied, peer) ? &cell_in(context_.head(), sends, peer)
                                                    : &cell_in(head_of(peer), sends, view().rank),
                     at.moved);
    at.offset += kChannels * slice_bytes_of(bytes);
    if (at.offset >= bytes) ++at.message, seek(queue);
  }

  TUTTI_DEVICE void describe(int queue) {
    Report& report = context_.head().queue_reports[index_][queue];
    P::store_relaxed(&report.header.count, header(queue).count);
    P::store_relaxed(&report.header.shape, header(queue).shape);
    P::store_release(&report.sequence, awaited(queue));
  }

  Context<P> context_;
  const TransferCall* call_ = nullptr;
  int index_ = 0;
  P::template Shared<Pack<Cursor, kQueues>> cursors_;
};

/// A GPU's block serves one channel, and the host's one thread all of them in turn. False if the communicator has
/// failed.
template <class P>
TUTTI_DEVICE bool move_messages(const GroupView& view, const TransferCall& call) {
  const int count = P::kOneGroup ? call.chunking.contexts : 1;
  Channel<P> channels[P::kOneGroup ? kChannels : 1];
  for (int i = 0; i < count; ++i)
    if (!channels[i].open(view, call, P::group() + i)) return false;

  for (std::uint64_t polls = 1;; ++polls) {
    Poll all = Poll::done;
    for (int i = 0; i < count && all != Poll::failed; ++i) all = least(all, channels[i].poll(polls));
    if (all == Poll::failed) return false;
    if (all == Poll::done) break;
    if (all == Poll::moved) polls = 0;
    if (!channels[0].progress() && all == Poll::waiting) P::relax(polls);
  }
  for (int i = 0; i < count; ++i) channels[i].close();
  return true;
}

template <class P>
TUTTI_DEVICE void transfer(const GroupView& view, const TransferCall& call) {
  P::await_last_kernel();
  conclude<P>(view, call, move_messages<P>(view, call), [&] {
    for (int peer = 0; peer < view.size; ++peer)
      for (auto at = call.starts[queue_of(peer, true)]; at != call.starts[queue_of(peer, true) + 1]; ++at)
        poison<P>(call.messages[at].data, call.messages[at].header.count);
  });
}

}  // namespace tutti::detail
