#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/deferred.hpp"
#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/context.hpp"
#include "tutti/detail/protocol/payloads.hpp"

namespace tutti::detail {

/// Rounds in which every rank sends to every other, on one context: stage, send, wait, read.
///
/// Exchange k uses the slots of parity k mod 2. A peer signals k + 1 only when it has finished reading k, so whoever
/// has seen all signals k + 1 may fill k's slots again. That is all the flow control there is.
template <class P>
class Exchange {
 public:
  TUTTI_DEVICE bool open(const GroupView& view, int context, const Call& call) {
    call_bytes_ = call.bytes;
    if (!context_.open(view, context, call.header)) return false;
    for_each_rank<P>(view.size, [&](int peer) { headers_[peer % kRanksAThread<P>].set(expected_of(peer)); });
    return true;
  }
  TUTTI_DEVICE void close() const { context_.close(); }

  TUTTI_DEVICE int context() const { return context_.index(); }
  TUTTI_DEVICE int rank() const { return view().rank; }
  TUTTI_DEVICE int size() const { return view().size; }

  /// Where to stage the payload for one peer.
  TUTTI_DEVICE std::byte* send_slot(int peer) const { return send_slot(view().buffers, peer) + kLineBytes; }
  /// Where to stage one payload for all.
  TUTTI_DEVICE SendSlots<P> send_slots() const {
    return {view().proxied ? send_slot(rank()) : nullptr, view().buffers, view().mapped,
            next_slot(rank()) + kLineBytes};
  }
  /// The payloads that the last `wait` waited for: one peer's, and all.
  TUTTI_DEVICE const std::byte* recv_slot(int peer) const { return receive_slot(view().buffers, peer) + kLineBytes; }
  TUTTI_DEVICE RecvSlots<P> recv_slots() const { return {recv_slot(0), rank(), size()}; }

  /// Sends each peer the first `bytes_for(peer)` that were staged for it. Those that a peer relays must fit in one
  /// payload together with its own.
  template <class BytesFor>
  TUTTI_DEVICE void send_to_each(BytesFor bytes_for) {
    send(false, bytes_for);
  }

  /// Sends the first `bytes` that were staged for all.
  TUTTI_DEVICE void send_to_all(std::uint32_t bytes) {
    send(true, [=](int) { return bytes; });
  }

  /// Waits until all that the peers sent can be read. False if the communicator has failed.
  TUTTI_DEVICE bool wait() {
    if (!agreed_ || !context_.wait()) return false;
    // The headers are only asked for here, and compared at the next barrier, so their latency hides behind the data's.
    // The kernel may have been queued before a failure, so this rank's own thread does the same with the abort word.
    for_each_rank<P>(size(), [&](int peer) {
      auto& header = headers_[peer % kRanksAThread<P>];
      if (peer == rank() && !view().outbound) return;
      if (peer == rank() && P::kOneGroup) return header.set({{P::load_acquire(&context_.head().abort), 0}});
      header.ask(peer == rank() ? view().outbound : receive_slot(view().inbound, peer));
    });
    return true;
  }

  /// A barrier. False if the communicator has failed, as it does if a peer's last exchange belonged to another call.
  TUTTI_DEVICE bool confirm() {
    bool same = true;
    for_each_rank<P>(size(), [&](int peer) {
      const HeaderWords header = headers_[peer % kRanksAThread<P>].get();
      const HeaderWords expected = expected_of(peer);
      same &= header.part[0] == expected.part[0] && (header.part[1] == expected.part[1] || peer == rank());
    });
    agreed_ = P::all(same);
    if (!agreed_) context_.fail(Fault::disagreement);
    return agreed_;
  }

 private:
  using HeaderWords = Pack<std::uint64_t, 2>;
  static TUTTI_DEVICE HeaderWords words_of(Header header) { return {{header.count, header.shape}}; }
  static_assert(offsetof(OutboundHead, abort) == 0);
  TUTTI_DEVICE HeaderWords expected_of(int peer) const {
    return words_of(peer == rank() ? Header{} : context_.header());
  }

  TUTTI_DEVICE const GroupView& view() const { return context_.view(); }
  TUTTI_DEVICE std::uint32_t next_slot(int rank) const {
    return slot_offset(context_.index(), context_.sequence() + 1, rank, size());
  }
  TUTTI_DEVICE std::byte* send_slot(std::byte* const* parts, int peer) const {
    return contains(view().mapped, peer) ? parts[peer] + next_slot(rank()) : view().outbound + next_slot(peer);
  }
  TUTTI_DEVICE const std::byte* receive_slot(std::byte* const* parts, int peer) const {
    return parts[rank()] + slot_offset(context_.index(), context_.sequence(), peer, size());
  }

  template <class BytesFor>
  TUTTI_DEVICE void send(bool shared, BytesFor bytes_for) {
    const RankSet slots = view().mapped | (shared && view().proxied ? only(rank()) : view().proxied);
    for_each_rank<P>(size(), [&](int peer) {
      if (contains(slots, peer)) P::store_slot(send_slot(view().inbound, peer), words_of(context_.header()));
    });
    context_.put(shared, bytes_for, call_bytes_);
    if (confirm()) context_.signal();
  }

  Context<P> context_;
  std::uint64_t call_bytes_ = 0;
  Deferred<P, HeaderWords> headers_[kRanksAThread<P>];
  bool agreed_ = true;
};

}  // namespace tutti::detail
