#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

/// A context's memory between kernels, kept on the device so that graph replay needs nothing special.
struct alignas(kLineBytes) ContextState {
  std::uint64_t sequence;
  std::uint64_t calls;
  // The first context keeps these for all.
  std::uint64_t refusals;  // of collectives
  std::uint64_t stopped;   // see `conclude`
};

/// In place of the sequence, while a kernel has the context, or has failed and kept it.
inline constexpr std::uint64_t kHeld = ~std::uint64_t{0};

/// Lets a kernel on the host do the proxy's work itself, which spares two hand-overs between threads, and a core.
class InlineProgress {
 public:
  /// Moves what can move now. True if anything did.
  virtual bool progress() noexcept = 0;

 protected:
  ~InlineProgress() = default;
};

/// A communicator as its kernels see it.
struct GroupView {
  std::byte* outbound;
  std::byte* inbound[kMaxRanks];  // this rank's, and those of mapped peers
  std::byte* buffers[kMaxRanks];  // of those parts, or the parts again
  ContextState* states;
  int rank, size;
  RankSet mapped, proxied;
  int position;                  // this rank's in `ring`
  std::uint8_t ring[kMaxRanks];  // all ranks, in the order of the cabling
  InlineProgress* inline_progress;
};

/// How many ranks one thread speaks to: all on the host, and one on a GPU.
template <class P>
inline constexpr int kRanksAThread = P::kFewestThreads < kMaxRanks ? kMaxRanks : 1;

/// Shares out the ranks among a group's first threads.
template <class P, class Work>
TUTTI_DEVICE void for_each_rank(int size, Work work) {
  for (int i = 0; i < kRanksAThread<P> && P::thread() + i < size; ++i) work(P::thread() + i);
}

/// An ordering domain, held by one thread group of platform `P` for the length of a kernel. All of the group's threads
/// make each call together and get the same answer.
template <class P>
class Context {
 public:
  /// Takes the context. False if another kernel holds it: two calls overlap, or an earlier one failed and kept it.
  TUTTI_DEVICE bool open(const GroupView& view, int index, Header header) {
    view_ = &view, index_ = index, header_ = header;
    ContextState& state = view.states[index];
    const bool leads = P::thread() == 0;
    const std::uint64_t calls = leads ? P::load_relaxed(&state.calls) : 0;
    if (P::thread() < view.size) refusals_ = static_cast<std::uint32_t>(P::load_relaxed(&view.states[0].refusals));
    sequence_ = take(state);
    if (sequence_ == kHeld) return fail(Fault::overlap), false;
    // Ahead of the first signal's fence: a kernel that writes host memory after its last one takes longer to end.
    if (leads && view.outbound) describe_call(calls + 1);
    return true;
  }

  /// Hands the context to the next kernel. A failed context is never closed, and so never puts again.
  TUTTI_DEVICE void close() const {
    if (P::thread() != 0) return;
    P::increment(&view_->states[index_].calls);
    release();
  }

  /// The same two for a kernel that makes no exchange, but must not overlap one, or follow one that has failed.
  TUTTI_DEVICE bool hold(const GroupView& view, int index) {
    view_ = &view, index_ = index;
    sequence_ = take(view.states[index]);
    if (sequence_ == kHeld) return fail(Fault::overlap), false;
    return true;
  }
  TUTTI_DEVICE void release() const {
    if (P::thread() == 0) P::hand_over(&view_->states[index_].sequence, sequence_);
  }

  /// Queues a put of `bytes_for(peer)` to each peer behind the proxy, to go out with the next signal.
  template <class BytesFor>
  TUTTI_DEVICE void put(bool shared, BytesFor bytes_for, std::uint64_t call_bytes) const {
    if (!view_->proxied) return;
    SlotCommand& command = head().queues[index_][(sequence_ + 1) & 1];
    for_each_rank<P>(view_->size, [&](int peer) {
      command.sizes.lines[peer] = static_cast<std::uint16_t>((bytes_for(peer) + kLineBytes - 1) / kLineBytes);
    });
    if (P::thread() == 0) command.call_bytes = call_bytes, command.sizes.shared = shared;
  }

  /// Signals the next sequence to every peer, behind all that the group wrote before its last barrier.
  TUTTI_DEVICE void signal() {
    ++sequence_;
    for_each_rank<P>(view_->size, [&](int peer) {
      // This rank's own thread speaks to the proxy, so that a warp pays for one fence.
      const bool direct = contains(view_->mapped, peer);
      if (direct || (peer == view_->rank && view_->proxied))
        P::store_release(direct ? &stripe(peer).from[view_->rank] : &head().queues[index_][sequence_ & 1].sequence,
                         sequence_);
    });
    progress();
  }

  /// Waits for every peer's matching signal. False if the communicator has failed.
  TUTTI_DEVICE bool wait() const {
    bool arrived = true;
    for_each_rank<P>(view_->size, [&](int peer) {
      if (peer != view_->rank && arrived) arrived = wait_for(&stripe(view_->rank).from[peer]);
    });
    return P::all(arrived);
  }

  /// Reports a fault and stays until the proxy has acted on it, so that `check()` knows by the time the kernel ends.
  TUTTI_DEVICE void fail(Fault fault) const {
    if (P::thread() != 0) return;
    if (fault != Fault::overlap) describe_exchange();
    P::store_release(&head().reports[index_].fault, static_cast<std::uint64_t>(fault));
    await_abort();
  }
  TUTTI_DEVICE void await_abort() const {
    for (std::uint64_t polls = 0; !P::load_acquire(&head().abort); ++polls) P::relax(polls);
  }

  /// Polls the network in the proxy's place, if this platform does. True if anything moved.
  TUTTI_DEVICE bool progress() const {
    if constexpr (P::kOneGroup) return view_->inline_progress && view_->inline_progress->progress();
    return false;
  }

  TUTTI_DEVICE const GroupView& view() const { return *view_; }
  TUTTI_DEVICE OutboundHead& head() const { return *reinterpret_cast<OutboundHead*>(view_->outbound); }
  TUTTI_DEVICE int index() const { return index_; }
  /// For the threads that speak to a rank.
  TUTTI_DEVICE Header header() const { return with_refusals(header_, refusals_); }
  /// The sequence last signalled.
  TUTTI_DEVICE std::uint64_t sequence() const { return sequence_; }

 private:
  static TUTTI_DEVICE std::uint64_t take(ContextState& state) {
    return P::share(P::thread() == 0 ? P::exchange(&state.sequence, kHeld) : 0);
  }

  TUTTI_DEVICE SignalStripe& stripe(int rank) const {
    return reinterpret_cast<InboundHead*>(view_->inbound[rank])->stripes[index_];
  }

  TUTTI_DEVICE bool wait_for(const std::uint64_t* cell) const {
    // The peer may already have signalled its next exchange, but no further.
    for (std::uint64_t polls = 1; P::load_acquire(cell) - sequence_ > 1; ++polls) {
      if (!progress()) P::relax(polls);
      if (polls % kPollsBetweenChecks != 0) continue;
      if (polls == kPollsBetweenChecks) describe_exchange();
      // The proxy looks only for signals that are behind, and would take this wait for one that has ended.
      if (P::load_relaxed(cell) > sequence_ + 1)
        P::store_release(&head().reports[index_].fault, static_cast<std::uint64_t>(Fault::stray_signal));
      if (P::load_acquire(&head().abort)) return false;
    }
    return true;
  }

  TUTTI_DEVICE void describe_call(std::uint64_t number) const {
    Report& report = head().reports[index_];
    P::store_relaxed(&report.header.count, header().count);
    P::store_relaxed(&report.header.shape, header_.shape);
    P::store_relaxed(&report.call, number);
  }

  TUTTI_DEVICE void describe_exchange() const { P::store_release(&head().reports[index_].sequence, sequence_); }

  const GroupView* view_ = nullptr;
  int index_ = 0;
  std::uint32_t refusals_ = 0;
  Header header_{};
  std::uint64_t sequence_ = 0;
};

}  // namespace tutti::detail
