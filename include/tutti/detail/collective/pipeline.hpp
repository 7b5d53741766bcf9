#pragma once

#include <cstdint>

#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/exchange.hpp"
#include "tutti/detail/protocol/poison.hpp"

namespace tutti::detail {

/// A step that runs `times` times, as `step(exchange, chunk, left)`, with `left` counting down to 1.
template <class Step>
struct Repeated {
  int times;
  Step step;
};

/// A step that gets ready while the peers' data is on its way, as `step(exchange, chunk, arrive)`. It calls `arrive()`
/// once, to wait for that data, and returns what that did: false if the communicator has failed.
template <class Step>
struct Early {
  Step step;
};

template <class Run, class Step>
TUTTI_DEVICE bool run_step(Run run, Early<Step> early) {
  return run(early.step);
}
template <class Run, class Step>
TUTTI_DEVICE bool run_step(Run run, Step step) {
  return run([&](auto& exchange, Range chunk, auto arrive) { return arrive() && (step(exchange, chunk), true); });
}
template <class Run, class Step>
TUTTI_DEVICE bool run_step(Run run, Repeated<Step> repeated) {
  for (int left = repeated.times; left > 0; --left)
    if (!run_step(run, [&](auto& exchange, Range chunk) { repeated.step(exchange, chunk, left); })) return false;
  return true;
}

/// An empty call still has one: ranks that disagree about a call always meet on context 0.
TUTTI_DEVICE bool has_chunk_at(const Call& call, std::uint64_t begin) { return begin < call.bytes || begin == 0; }

/// Gives each of a group's exchanges a chunk, from `begin` on, until `work(exchange, chunk)` returns false.
template <class P, class Work>
TUTTI_DEVICE bool for_each_chunk(Exchange<P>* exchanges, int contexts, const Call& call, std::uint64_t begin,
                                 Work work) {
  for (int i = 0; i < contexts && has_chunk_at(call, begin); ++i, begin += call.chunking.chunk_bytes) {
    const auto bytes = static_cast<std::uint32_t>(least<std::uint64_t>(call.chunking.chunk_bytes, call.bytes - begin));
    if (!work(exchanges[i], Range{begin, bytes})) return false;
  }
  return true;
}

/// False if the communicator has failed.
template <class P, bool OneRound, class First, class... Rest>
TUTTI_DEVICE bool run_rounds(const GroupView& view, const Call& call, First first, Rest... rest) {
  const int contexts = P::kOneGroup ? call.chunking.contexts : 1;
  const std::uint64_t chunk_bytes = call.chunking.chunk_bytes;
  Exchange<P> exchanges[P::kOneGroup ? kContexts : 1];
  for (int i = 0; i < contexts; ++i)
    if (!exchanges[i].open(view, P::group() + i, call)) return false;

  const std::uint64_t round_bytes = call.chunking.contexts * chunk_bytes;
  for (std::uint64_t round = P::group() * chunk_bytes; has_chunk_at(call, round); round += round_bytes) {
    const auto each_chunk = [&](auto work) { return for_each_chunk(exchanges, contexts, call, round, work); };
    const auto run = [&](auto step) {
      return each_chunk(
          [&](Exchange<P>& exchange, Range chunk) { return step(exchange, chunk, [&] { return exchange.wait(); }); });
    };
    each_chunk([&](Exchange<P>& exchange, Range chunk) { return first(exchange, chunk), true; });
    if (!(run_step(run, rest) && ...)) return false;
    if (!each_chunk([](Exchange<P>& exchange, Range) { return exchange.confirm(); })) return false;
    if constexpr (OneRound) break;
  }
  for (int i = 0; i < contexts; ++i) exchanges[i].close();
  return true;
}

/// Runs an algorithm's steps on each chunk of a call, as `step(exchange, chunk)`. Every step but the last ends by
/// sending, and the next starts when all that the peers sent has arrived.
///
/// A GPU block serves one context, and waits for no other block unless the call fails. The host's one thread serves
/// them all, a step at a time, so that their puts are on the wire together. Knowing that a call has `OneRound`, in
/// which no context gets a second chunk, spares the compiler a loop and its registers.
template <class P, bool OneRound = false, class... Steps>
TUTTI_DEVICE void pipeline(const GroupView& view, const Call& call, Steps... steps) {
  P::await_last_kernel();
  conclude<P>(view, call, run_rounds<P, OneRound>(view, call, steps...), [&] {
    poison<P>(call.out, call.out_bytes);
    if (call.residual) poison<P>(call.residual, call.out_bytes);
  });
}

// A GPU's reads of host memory cannot pass its writes, so staging a whole chunk at once would leave the link idle one
// way and then the other. Only a context's first chunk is staged like that. Each later one is staged a pack at a time
// by the last step of the one before, whose wait has freed its slots.

TUTTI_DEVICE bool is_first_on_context(const Call& call, Range chunk) {
  return chunk.begin < std::uint64_t{call.chunking.chunk_bytes} * call.chunking.contexts;
}

/// It is no longer than `chunk`, and empty if there is none.
TUTTI_DEVICE Range next_on_context(const Call& call, Range chunk) {
  const std::uint64_t begin =
      least(chunk.begin + std::uint64_t{call.chunking.chunk_bytes} * call.chunking.contexts, call.bytes);
  return {begin, static_cast<std::uint32_t>(least<std::uint64_t>(call.chunking.chunk_bytes, call.bytes - begin))};
}

/// What stages, for every peer, the pack `at` bytes into a chunk of the call's input, if it has one there.
template <class Value, class P>
TUTTI_DEVICE auto pack_stager(const Exchange<P>& exchange, const Call& call, Range chunk) {
  return [send_slots = exchange.send_slots(), in = call.in + chunk.begin, bytes = chunk.bytes](std::uint32_t at) {
    if (at < bytes) send_slots.stage(at, P::template load_buffer<Value>(in + at, bytes - at));
  };
}

template <class Value, class P>
TUTTI_DEVICE void stage_for_all(const Exchange<P>& exchange, const Call& call, Range chunk) {
  const auto stage = pack_stager<Value>(exchange, call, chunk);
  for_each_pack<P, Value>(chunk.bytes, [=](std::uint32_t at, std::uint32_t) { stage(at); });
}

/// The step that opens a one-hop algorithm: sends a chunk of the call's input to every peer.
template <class Value, class P>
TUTTI_DEVICE void broadcast_input(Exchange<P>& exchange, const Call& call, Range chunk) {
  if (is_first_on_context(call, chunk)) stage_for_all<Value>(exchange, call, chunk);
  exchange.send_to_all(chunk.bytes);
}

/// The step that closes it: calls `work(at, valid, receive slots)` for each pack that has arrived.
template <class Value, class P, class Work>
TUTTI_DEVICE void take_broadcasts(const Exchange<P>& exchange, const Call& call, Range chunk, Work work) {
  const auto stage_next = pack_stager<Value>(exchange, call, next_on_context(call, chunk));
  for_each_arrived_pack<Value>(exchange.recv_slots(), chunk.bytes,
                               [=](std::uint32_t at, std::uint32_t valid, const auto& recv_slots) mutable {
                                 stage_next(at);
                                 work(at, valid, recv_slots);
                               });
}

}  // namespace tutti::detail
