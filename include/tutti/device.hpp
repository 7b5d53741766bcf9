// The device API: one-sided calls for users' own kernels, on the platform that the including file is compiled for.
// docs/device.md has the ordering rules.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/platform/native.hpp"
#include "tutti/detail/platform/one_thread.hpp"
#include "tutti/detail/protocol/checks.hpp"
#include "tutti/detail/protocol/rma.hpp"
#include "tutti/views.hpp"

namespace tutti {

// The groups whose threads make a call together, with the same arguments. On the host each is one thread.

using Thread = detail::OneThread;
using Warp = detail::Native::Warp;
using Block = detail::Native::Block;

/// A context's word that peers add to.
struct Signal {
  int index;
};
/// A context's count of its own puts whose source may be used again.
struct Counter {
  int index;
};
struct Barrier {
  int index;
};

/// What to add to a peer's signal: nothing, 1, or `amount`.
struct Add {
  Add() = default;
  TUTTI_DEVICE Add(Signal signal, std::uint64_t how_much = 1) : wanted(true), index(signal.index), amount(how_much) {}

  bool wanted = false;
  int index = 0;
  std::uint64_t amount = 0;
};

/// The counter that a put is to raise, if any.
struct Count {
  Count() = default;
  TUTTI_DEVICE Count(Counter counter) : wanted(true), index(counter.index) {}

  bool wanted = false;
  int index = 0;
};

/// What a barrier also waits for: the team's earlier puts to this rank, the gets among its ranks, or both.
enum class Fence : std::uint8_t { none, put, get, both };

template <class T>
concept SignalOrCounter = std::same_as<T, Signal> || std::same_as<T, Counter>;

/// One of a view's contexts. Any number of groups may share it. A call with a bad argument fails the communicator and
/// touches nothing. A wait gives false if the communicator fails before it can end.
template <class P>
class BasicContext {
 public:
  /// `view` must outlive it.
  TUTTI_DEVICE BasicContext(const ContextsView& view, int index) : view_(view), index_(index) {}
  BasicContext(const ContextsView&&, int) = delete;

  /// Copies `bytes` from this rank's window to the peer's, and then adds to the peer's signal.
  template <class Coop, class Rank>
  TUTTI_DEVICE void put(Coop, Rank peer, Place to, Place from, std::size_t bytes, Add add = {},
                        Count count = {}) const {
    if (fits<Coop>(to, from, bytes))
      send<Coop>(peer, command_for<Coop>(Command::Kind::put, to, from, bytes), add, count);
  }

  /// The same for a value of up to 8 bytes, which needs no window here.
  template <class Coop, class Rank, class T>
    requires(std::is_trivially_copyable_v<T> && sizeof(T) <= sizeof(std::uint64_t))
  TUTTI_DEVICE void put_value(Coop, Rank peer, Place to, T value, Add add = {}, Count count = {}) const {
    if (!fits<Coop>(to, to, sizeof value)) return;
    Command command = command_for<Coop>(Command::Kind::put_value, to, to, sizeof value);
    __builtin_memcpy(&command.value, &value, sizeof value);
    send<Coop>(peer, command, add, count);
  }

  /// Copies `bytes` from the peer's window to this rank's. They are there after `flush`.
  template <class Coop, class Rank>
  TUTTI_DEVICE void get(Coop, Rank peer, Place to, Place from, std::size_t bytes) const {
    if (fits<Coop>(to, from, bytes)) send<Coop>(peer, command_for<Coop>(Command::Kind::get, to, from, bytes), {}, {});
  }

  /// Adds to the peer's signal, behind this context's earlier puts to it.
  template <class Coop, class Rank>
  TUTTI_DEVICE void signal(Coop, Rank peer, Add add) const {
    send<Coop>(peer, {.kind = Command::Kind::signal}, add, {});
  }

  /// Waits until this context's earlier puts are done with their sources, and its gets have arrived.
  template <class Coop>
  [[nodiscard]] TUTTI_DEVICE bool flush(Coop) const {
    return exists<Coop>() && on_each<Coop>(1, view_.world, [](RmaOps rma, int peer) { return rma.drain(peer); });
  }

  /// What has been added since the last `reset`.
  template <class Coop, SignalOrCounter Word>
  TUTTI_DEVICE std::uint64_t read(Coop, Word word) const {
    return lead<Coop>(word, [&](std::uint32_t line) {
      const std::uint64_t value = peek(line);
      return P::acquire_peeked(), value;
    });
  }

  /// Waits until the value has reached `least`. They are compared in their low `bits`, which may have wrapped.
  template <class Coop, SignalOrCounter Word>
  [[nodiscard]] TUTTI_DEVICE bool wait(Coop, Word word, std::uint64_t least, int bits = 64) const {
    return Checks<Coop>{view_}.require(bits >= 1 && bits <= 64, Fault::bits, bits) &&
           lead<Coop>(word, [&](std::uint32_t line) { return await(word, line, least, bits); });
  }

  /// Raises the word's shadow by `more`, and waits for that value. The shadow outlives the kernel, so one that is
  /// replayed needs no argument that changes.
  template <class Coop, SignalOrCounter Word>
  [[nodiscard]] TUTTI_DEVICE bool wait_for_more(Coop, Word word, std::uint64_t more = 1) const {
    return lead<Coop>(word, [&](std::uint32_t line) {
      return await(word, line, P::fetch_add(&rma().state(line)[detail::DeviceState::kShadow], more) + more, 64);
    });
  }

  template <class Coop, SignalOrCounter Word>
  TUTTI_DEVICE std::uint64_t shadow(Coop, Word word) const {
    return lead<Coop>(
        word, [&](std::uint32_t line) { return P::load_relaxed(&rma().state(line)[detail::DeviceState::kShadow]); });
  }

  /// Sets the value and the shadow to zero. Nothing may be on its way to the word.
  template <class Coop, SignalOrCounter Word>
  TUTTI_DEVICE void reset(Coop, Word word) const {
    lead<Coop>(word, [&](std::uint32_t line) {
      // Cells belong to their writers, so it is the base that moves.
      P::store_relaxed(&rma().state(line)[detail::DeviceState::kBase], rma().peek_sum(line));
      P::store_relaxed(&rma().state(line)[detail::DeviceState::kShadow], 0);
      return true;
    });
  }

  /// Waits until one group on each of the team's ranks has come to this context's barrier.
  template <class Coop, class Rank>
  [[nodiscard]] TUTTI_DEVICE bool barrier(Coop, const Team<Rank>& team, Barrier which,
                                          Fence fence = Fence::both) const {
    return meet<Coop>(1, team, which, fence);
  }

  /// The same on all of a view's contexts at once, so that the fence covers them all.
  template <class Coop, class Rank>
  [[nodiscard]] static TUTTI_DEVICE bool barrier_on_all(Coop, const ContextsView& view, const Team<Rank>& team,
                                                        Barrier which, Fence fence = Fence::both) {
    return BasicContext{view, 0}.meet<Coop>(view.contexts, team, which, fence);
  }

 private:
  using Command = detail::Command;
  using RmaOps = detail::RmaOps<P>;
  using Fault = detail::Fault;
  template <class Coop>
  using Checks = detail::Checks<P, Coop>;

  TUTTI_DEVICE RmaOps rma() const { return {view_, index_}; }

  template <class Coop>
  TUTTI_DEVICE bool exists() const {
    return Checks<Coop>{view_}.index(Fault::context, index_, view_.contexts);
  }
  template <class Coop>
  TUTTI_DEVICE bool exists(Signal word) const {
    return Checks<Coop>{view_}.index(Fault::signal, word.index, view_.signals);
  }
  template <class Coop>
  TUTTI_DEVICE bool exists(Counter word) const {
    return Checks<Coop>{view_}.index(Fault::counter, word.index, view_.counters);
  }
  template <class Coop>
  TUTTI_DEVICE bool fits(Place to, Place from, std::size_t bytes) const {
    return Checks<Coop>{view_}.place(to, bytes) && Checks<Coop>{view_}.place(from, bytes);
  }

  TUTTI_DEVICE std::uint32_t line_of(Signal word) const { return rma().signal_line(word.index); }
  TUTTI_DEVICE std::uint32_t line_of(Counter word) const { return rma().counter_line(word.index); }

  template <class Coop>
  TUTTI_DEVICE Command command_for(Command::Kind kind, Place to, Place from, std::size_t bytes) const {
    return {.kind = kind,
            .source = static_cast<std::uint32_t>(Checks<Coop>{view_}.offset_of(from)),
            .target = static_cast<std::uint32_t>(Checks<Coop>{view_}.offset_of(to)),
            .bytes = static_cast<std::uint32_t>(bytes),
            .source_on_device = Checks<Coop>{view_}.in_device_buffer(from),
            .target_on_device = Checks<Coop>{view_}.in_device_buffer(to)};
  }

  template <class Coop, class Rank>
  TUTTI_DEVICE void send(Rank to, Command command, Add add, Count count) const {
    if (!exists<Coop>() || !Checks<Coop>{view_}.peer(to) || (add.wanted && !exists<Coop>(Signal{add.index})) ||
        (count.wanted && !exists<Coop>(Counter{count.index})))
      return;
    if (add.wanted) command.signal = line_of(Signal{add.index}), command.amount = add.amount;
    if (count.wanted) command.counter = line_of(Counter{count.index});
    const int peer = detail::team_of(view_, to).to_world(to).value;
    Coop::all(true);  // any of its threads may have written the source
    if (rma().is_direct(peer, command)) {
      // A get sees earlier puts, which may still be in the copy queue.
      if (command.kind == Command::Kind::get && !Coop::all(Coop::thread() != 0 || rma().drain(peer))) return;
      rma().template copy<Coop>(peer, command);
      Coop::all(true);
    }
    if (Coop::thread() == 0) rma().dispatch(peer, command);
  }

  /// Has the group's first thread do `work` on a word's line, and gives all the result.
  template <class Coop, class Word, class Work>
  TUTTI_DEVICE std::uint64_t lead(Word word, Work work) const {
    if (!exists<Coop>() || !exists<Coop>(word)) return 0;
    return Coop::share(Coop::thread() == 0 ? work(line_of(word)) : 0);
  }

  TUTTI_DEVICE std::uint64_t peek(std::uint32_t line) const {
    return rma().peek_sum(line) - P::load_relaxed(&rma().state(line)[detail::DeviceState::kBase]);
  }

  template <class Word>
  TUTTI_DEVICE bool await(Word word, std::uint32_t line, std::uint64_t least, int bits) const {
    using Kind = detail::Wait::Kind;
    const bool reached = rma().await(std::same_as<Word, Signal> ? Kind::signal : Kind::counter, word.index, 0, [&] {
      return static_cast<std::int64_t>((peek(line) - least) << (64 - bits)) >= 0;
    });
    return P::acquire_peeked(), reached;
  }

  /// Shares out `work(wire, peer)` for the team's other ranks, on `contexts` contexts from this one.
  template <class Coop, class Rank, class Work>
  TUTTI_DEVICE bool on_each(int contexts, const Team<Rank>& team, Work work) const {
    Coop::all(true);
    bool done = true;
    for (int i = Coop::thread(); i < contexts * team.size && done; i += Coop::threads())
      if (const int peer = team.world_ranks[i % team.size]; peer != view_.world.rank.value)
        done = work(RmaOps{view_, index_ + i / team.size}, peer);
    return Coop::all(done);
  }

  template <class Coop, class Rank>
  TUTTI_DEVICE bool meet(int contexts, const Team<Rank>& team, Barrier which, Fence fence) const {
    const Checks<Coop> check{view_};
    if (!exists<Coop>() || !check.index(Fault::barrier, which.index, view_.barriers)) return false;
    for (int member = 0; member < team.size; ++member)
      if (!check.peer(team.to_world({member}))) return false;
    // The put fence costs nothing: an arrival is a signal, and so follows its context's puts.
    if ((fence == Fence::get || fence == Fence::both) &&
        !on_each<Coop>(contexts, team, [](RmaOps rma, int peer) { return rma.drain(peer); }))
      return false;
    on_each<Coop>(contexts, team, [=](RmaOps rma, int peer) { return rma.arrive(peer, which.index), true; });
    return on_each<Coop>(contexts, team, [=](RmaOps rma, int peer) { return rma.await_arrival(peer, which.index); });
  }

  const ContextsView& view_;
  int index_;
};

using Context = BasicContext<detail::Native>;

}  // namespace tutti
