// What one thread of a user's kernel does to the region. Arguments have been checked.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"
#include "tutti/views.hpp"

namespace tutti::detail {

template <class P>
class RmaOps {
 public:
  TUTTI_DEVICE RmaOps(const ContextsView& view, int context) : view_(view), context_(context) {}

  // The context's stripe is a line for each signal, then for each counter, then for each barrier.

  TUTTI_DEVICE std::uint32_t signal_line(int index) const {
    return view_.first_line + context_ * (view_.signals + view_.counters + view_.barriers) + index;
  }
  TUTTI_DEVICE std::uint32_t counter_line(int index) const { return signal_line(view_.signals + index); }
  TUTTI_DEVICE std::uint32_t barrier_line(int index) const { return counter_line(view_.counters + index); }
  TUTTI_DEVICE std::uint64_t* state(std::uint32_t line) const { return view_.comm.state->lines[line]; }

  /// The sum of a line's cells. `P::acquire_peeked` makes what they stand for visible.
  TUTTI_DEVICE std::uint64_t peek_sum(std::uint32_t line) const {
    std::uint64_t sum = 0;
    // A GPU's loads of one line of host memory take turns. The last may reach past the ranks, to a cell that stays 0.
    for (int other = 0; other < (has_second_cells() ? 2 * size() : size()); other += 2)
      sum += P::peek_two(cell(rank(), line, other));
    return sum;
  }

  /// Whether the calling group moves a command's data itself.
  TUTTI_DEVICE bool is_direct(int peer, const Command& command) const {
    if (has_copy_queue(peer)) return command.kind != Command::Kind::put || command.bytes < view_.comm.copy_threshold;
    return !contains(view_.comm.proxied, peer);
  }

  /// Moves a direct command's data. All of a group's threads call this one.
  template <class Coop>
  TUTTI_DEVICE void copy(int peer, const Command& command) const {
    const bool gets = command.kind == Command::Kind::get;
    const std::byte* const from = view_.comm.part(command.source_on_device, gets ? peer : rank()) + command.source;
    std::byte* const to = view_.comm.part(command.target_on_device, gets ? rank() : peer) + command.target;
    if (command.kind == Command::Kind::put_value) {
      for (std::uint32_t at = Coop::thread(); at < command.bytes; at += Coop::threads())
        to[at] = static_cast<std::byte>(command.value >> 8 * at);
      return;
    }
    using Value = Words<P, std::uint8_t, P::kPackBytes>;
    for (std::uint32_t at = Coop::thread() * P::kPackBytes; at < command.bytes; at += Coop::threads() * P::kPackBytes)
      P::store_buffer(to + at, P::template load_buffer<Value>(from + at, command.bytes - at), command.bytes - at);
  }

  /// Sends a command on its way, or ends a direct one, whose data has been moved.
  TUTTI_DEVICE void dispatch(int peer, Command command) const {
    if (is_direct(peer, command)) {
      if (command.signal == Command::kNoLine && command.counter == Command::kNoLine) return;
      if (!has_copy_queue(peer) || is_done(peer, P::load_relaxed(&queue(peer).taken))) return raise(peer, command);
      command.kind = Command::Kind::signal;  // it must not overtake the copies
    }
    has_copy_queue(peer) && view_.comm.copies_by_sdma ? submit(peer, command) : enqueue(peer, command);
  }

  /// Waits for every command that is in the queue of this context's path to a peer.
  TUTTI_DEVICE bool drain(int peer) const {
    if (!contains(view_.comm.proxied | view_.comm.copied, peer)) return true;
    const std::uint64_t last = P::load_relaxed(&queue(peer).taken);
    return await(Wait::Kind::queue, 0, peer, [&] { return is_done(peer, last); });
  }

  TUTTI_DEVICE void arrive(int peer, int barrier) const {
    dispatch(peer, {.amount = 1, .kind = Command::Kind::signal, .signal = barrier_line(barrier)});
  }
  TUTTI_DEVICE bool await_arrival(int peer, int barrier) const {
    const std::uint32_t line = barrier_line(barrier);
    const std::uint64_t due = P::fetch_add(&state(line)[peer], 1) + 1;
    return await(Wait::Kind::barrier, barrier, peer, [&] {
      const std::uint64_t queued = has_second_cells() ? P::load_acquire(cell(rank(), line, size() + peer)) : 0;
      return queued + P::load_acquire(cell(rank(), line, peer)) >= due;
    });
  }

  /// Polls until `done`. False if the communicator has failed, which a wait past the timeout brings about.
  template <class Done>
  TUTTI_DEVICE bool await(Wait::Kind kind, int index, int peer, Done done) const {
    std::uint64_t since = 0;
    bool over = false;
    // `done` runs inside the loop, or its effects would wait for the slowest of the threads in lockstep.
    for (std::uint64_t polls = 1; over = over || done(), P::any_in_lockstep(!over); ++polls) {
      P::relax(polls);
      if (over || polls % kPollsBetweenChecks != 0) continue;
      if (P::load_acquire(&head().abort)) return false;
      const std::uint64_t now = P::load_relaxed(&head().now_ms);
      if (polls == kPollsBetweenChecks) since = now;
      const Wait wait{kind, static_cast<std::uint8_t>(peer), static_cast<std::uint16_t>(context_),
                      static_cast<std::uint16_t>(index),
                      static_cast<std::uint16_t>(least<std::uint64_t>((now - since) / 100, 0xffff))};
      const auto word = __builtin_bit_cast(std::uint64_t, wait);
      if (now - since > P::load_relaxed(&head().timeout_ms)) return report_fault(Fault::timeout, word), false;
      P::store_relaxed(&head().users_report.wait, word);
    }
    return true;
  }

  /// Fails the communicator, and stays until the proxy has acted, so that `check()` knows when the kernel ends.
  TUTTI_DEVICE void report_fault(Fault fault, std::uint64_t a, std::uint64_t b = 0, std::uint64_t c = 0) const {
    if (P::exchange(&view_.comm.state->has_reported, 1) == 0) {
      UsersReport& report = head().users_report;
      report.values[0] = a, report.values[1] = b, report.values[2] = c;
      P::store_release(&report.fault, static_cast<std::uint64_t>(fault));
    }
    for (std::uint64_t polls = 0; !P::load_acquire(&head().abort); ++polls) P::relax(polls);
  }

 private:
  TUTTI_DEVICE int rank() const { return view_.world.rank.value; }
  TUTTI_DEVICE int size() const { return view_.world.size; }
  TUTTI_DEVICE OutboundHead& head() const { return *view_.comm.head; }
  TUTTI_DEVICE std::uint64_t* cell(int holder, std::uint32_t line, int other) const {
    return reinterpret_cast<SignalStripe*>(view_.comm.inbound[holder] + line_offset(line, size()))->from + other;
  }
  TUTTI_DEVICE int path(int peer) const { return context_ % view_.comm.paths[peer]; }
  TUTTI_DEVICE DeviceState::Queue& queue(int peer) const { return view_.comm.state->queues[peer][path(peer)]; }

  /// Then each line has a second cell for each peer, `size()` further on, for what comes through a copy queue: a cell
  /// has one writer.
  TUTTI_DEVICE bool has_second_cells() const { return view_.comm.copy_threshold != 0; }
  TUTTI_DEVICE bool has_copy_queue(int peer) const { return contains(view_.comm.copied, peer); }

  TUTTI_DEVICE void raise(int peer, const Command& command) const {
    // After a failure an earlier put may have been dropped, or its data be wrong.
    if (P::load_relaxed(&head().abort)) return;
    if (command.signal != Command::kNoLine) P::add_release(cell(peer, command.signal, rank()), command.amount);
    if (command.counter != Command::kNoLine) P::add_release(cell(rank(), command.counter, peer), 1);
  }

  TUTTI_DEVICE bool is_done(int peer, std::uint64_t number) const {
    // A GPU reads its own memory much sooner than the host's.
    if (P::load_acquire(&queue(peer).done) >= number) return true;
    const std::uint64_t done = P::load_acquire(view_.comm.done_word(peer, path(peer)));
    if (done >= number) P::store_release(&queue(peer).done, done);  // if that lowers it, somebody only looks again
    return done >= number;
  }

  TUTTI_DEVICE void enqueue(int peer, const Command& command) const {
    const std::uint64_t number = P::fetch_add(&queue(peer).taken, 1) + 1;
    auto& entry = *reinterpret_cast<Command*>(view_.comm.outbound + command_offset(peer, path(peer), number));
    await(Wait::Kind::queue, 0, peer, [&] {
      if (number > kQueueCommands && !is_done(peer, number - kQueueCommands)) return false;
      entry.value = command.value, entry.amount = command.amount, entry.kind = command.kind;
      entry.source = command.source, entry.target = command.target, entry.bytes = command.bytes;
      entry.signal = command.signal, entry.counter = command.counter;
      entry.source_on_device = command.source_on_device, entry.target_on_device = command.target_on_device;
      return P::store_release(&entry.number, number), true;
    });
  }

  TUTTI_DEVICE void submit(int peer, const Command& command) const {
    if (P::load_relaxed(&head().abort)) return;  // as in `raise`
    const sdma::Work work{
        .to = view_.comm.part(command.target_on_device, peer) + command.target,
        .from = view_.comm.part(command.source_on_device, rank()) + command.source,
        .bytes = command.kind == Command::Kind::put ? command.bytes : 0,
        .signal = command.signal == Command::kNoLine ? nullptr : cell(peer, command.signal, size() + rank()),
        .amount = command.amount,
        .counter = command.counter == Command::kNoLine ? nullptr : cell(rank(), command.counter, size() + peer)};
    sdma::Submission<P> submission{view_.comm.state->sdma[peer], &queue(peer).taken, work};
    await(Wait::Kind::queue, 0, peer,
          [&] { return submission.advance([&](std::uint64_t position) { return is_done(peer, position); }); });
  }

  const ContextsView& view_;
  int context_;
};

}  // namespace tutti::detail
