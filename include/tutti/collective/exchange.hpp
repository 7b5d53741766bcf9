#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/collective/call.hpp"
#include "tutti/device/context.hpp"
#include "tutti/platform/pack.hpp"

namespace tutti::detail {

/// Rounds in which every rank sends to every other, on one context: stage, send, wait, read.
///
/// Exchange k uses the slots of parity k mod 2. A peer signals k + 1 only when it has finished reading k, so whoever
/// has seen all signals k + 1 may fill k's slots again. That is all the flow control there is.
template <class P>
class Exchange {
 public:
  TUTTI_DEVICE bool open(const View& view, int context, const Call& call) {
    call_bytes_ = call.bytes;
    for (Header& header : headers_) header = call.header;
    return context_.open(view, context, call.header);
  }
  TUTTI_DEVICE void close() const { context_.close(); }

  TUTTI_DEVICE int rank() const { return view().rank; }
  TUTTI_DEVICE int size() const { return view().size; }

  /// Stages a pack for one peer, `at` bytes into the payload.
  template <class Value>
  TUTTI_DEVICE void stage(int peer, std::uint32_t at, const Value& value) const {
    P::store_slot(outbox(peer) + kLineBytes + at, value);
  }

  /// Stages a pack for every peer. Those behind the proxy share one copy.
  template <class Value>
  TUTTI_DEVICE void stage_for_all(std::uint32_t at, const Value& value) const {
    if (view().proxied) stage(rank(), at, value);
    for (int peer = 0; view().mapped >> peer; ++peer)
      if (contains(view().mapped, peer)) stage(peer, at, value);
  }

  /// Sends each peer the first `bytes` that were staged for it.
  TUTTI_DEVICE void send_to_each(std::uint32_t bytes) { send(view().mapped | view().proxied, 0, kSlotBytes, bytes); }

  /// Sends the first `bytes` that were staged for all.
  TUTTI_DEVICE void send_to_all(std::uint32_t bytes) {
    send(view().mapped | (view().proxied ? 1U << rank() : 0), rank(), 0, bytes);
  }

  /// Waits until all that the peers sent can be read. False if the communicator has failed.
  TUTTI_DEVICE bool wait() {
    if (!agreed_ || !context_.wait()) return false;
    // The headers are only asked for here, and compared at the next barrier, so their latency hides behind the data's.
    TUTTI_UNROLL
    for (int i = 0; i < kPeersAThread; ++i) {
      const int peer = P::thread() + i;
      if (peer < size() && peer != rank()) headers_[i] = P::template load_slot<Header>(inbox(peer));
    }
    return true;
  }

  /// Calls `visit(rank, pack)` in rank order, on what each peer sent `at` bytes into its payload and on `own`.
  template <class Value, class Visit>
  TUTTI_DEVICE void for_each_rank(std::uint32_t at, const Value& own, Visit visit) const {
    for (int first = 0; first < size(); first += P::kLoadsInFlight) {
      Value values[P::kLoadsInFlight];
      TUTTI_UNROLL
      for (int i = 0; i < P::kLoadsInFlight; ++i) {
        const int peer = first + i;
        values[i] = peer < size() && peer != rank() ? P::template load_slot<Value>(inbox(peer) + kLineBytes + at) : own;
      }
      TUTTI_UNROLL
      for (int i = 0; i < P::kLoadsInFlight; ++i)
        if (first + i < size()) visit(first + i, values[i]);
    }
  }

  /// A barrier. False, and the communicator fails, if a peer's last exchange belonged to a different call.
  TUTTI_DEVICE bool confirm() {
    bool same = true;
    for (const Header& header : headers_)
      same &= header.count == context_.header().count && header.shape == context_.header().shape;
    agreed_ = P::all(same);
    if (!agreed_) context_.fail(Fault::disagreement);
    return agreed_;
  }

 private:
  static constexpr int kPeersAThread = P::kFewestThreads < kMaxRanks ? kMaxRanks : 1;

  TUTTI_DEVICE const View& view() const { return context_.view(); }
  TUTTI_DEVICE std::uint32_t next_slot(int rank) const {
    return slot_offset(context_.index(), context_.sequence() + 1, rank, size());
  }
  TUTTI_DEVICE std::byte* outbox(int peer) const {
    return contains(view().mapped, peer) ? view().inbound[peer] + next_slot(rank()) : view().outbound + next_slot(peer);
  }
  TUTTI_DEVICE const std::byte* inbox(int peer) const {
    return view().inbound[rank()] + slot_offset(context_.index(), context_.sequence(), peer, size());
  }

  TUTTI_DEVICE void send(RankSet outboxes, int first_source, std::uint32_t source_stride, std::uint32_t bytes) {
    for (int peer = P::thread(); peer < size(); peer += P::threads())
      if (contains(outboxes, peer)) P::store_slot(outbox(peer), context_.header());
    context_.put(next_slot(first_source), source_stride, next_slot(rank()), kLineBytes + round_up(bytes, kLineBytes),
                 call_bytes_);
    if (confirm()) context_.signal();
  }

  Context<P> context_;
  std::uint64_t call_bytes_ = 0;
  Header headers_[kPeersAThread] = {};
  bool agreed_ = true;
};

/// Shares out the packs of `bytes` among the group's threads: calls `work(at, valid)` for each, where `valid` is how
/// many bytes are left from `at` on.
template <class P, class Value, class Work>
TUTTI_DEVICE void for_each_pack(std::uint32_t bytes, Work work) {
  constexpr std::uint32_t kBytes = sizeof(Value);
  static_assert(kLineBytes % kBytes == 0);
  for (std::uint32_t at = P::thread() * kBytes; at < bytes; at += P::threads() * kBytes) work(at, bytes - at);
}

/// The step that opens a one-hop algorithm: sends a chunk of the call's input to every peer.
template <class Value, class P>
TUTTI_DEVICE void broadcast_input(Exchange<P>& exchange, const Call& call, Range chunk) {
  for_each_pack<P, Value>(chunk.bytes, [&](std::uint32_t at, std::uint32_t valid) {
    exchange.stage_for_all(at, P::template load_buffer<Value>(call.in + chunk.begin + at, valid));
  });
  exchange.send_to_all(chunk.bytes);
}

}  // namespace tutti::detail
