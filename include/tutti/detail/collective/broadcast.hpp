// Broadcast. It moves bytes, so one instantiation serves all element types that travel in its format.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/collective/allreduce.hpp"

namespace tutti::detail {

/// On the root, whose output is its own input. A tile stands for so many `parts`.
template <class Value, class P, Format F>
TUTTI_DEVICE void copy_input(const Call& call, const Tile& tile, int parts) {
  TUTTI_ROLLED
  for (int part = 0; part < parts && call.in != call.out; ++part) {
    const Input<P, Value> in = input_of<P, Value, F>(call, tile, part);
    const Output<P, F> out = output_of<P, F>(call, tile, part);
    for_each_pack<P, Value>(out.left(), [=](std::uint32_t at) { out.store(at, in(at)); });
  }
}

/// The root sends all its input to every peer: one hop, (n - 1) × the bytes.
template <class P, int Width, Format F>
TUTTI_DEVICE void broadcast_one_shot(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const auto first_part = [](int) { return 0; };
  const auto receive = each_tile<P, F>(1, [&](Streams<P, F>& streams, const Tile& tile) {
    gather_parts<Value, P, F>(streams.multicast(tile, only(call.root)), call, tile, first_part);
  });
  const auto in_runs =
      with_runs<P, F>(call, 1, receive, [&](const auto& run) { run.gather(call.out, only(call.root), first_part); });
  const auto copy =
      each_tile<P, F>(1, [&](Streams<P, F>&, const Tile& tile) { copy_input<Value, P, F>(call, tile, 1); });
  pipeline<P, Pattern::root_multicasts, F>(view, call, MulticastInput<P, Value, F>{call},
                                           either(view.rank == call.root, copy, in_runs));
}

/// The root deals its input out among its peers, and each sends its tiles on as soon as it has them: two hops, and no
/// rank sends more than the input.
template <class P, int Width, Format F>
TUTTI_DEVICE void broadcast_two_shot(const GroupView& view, const Call& call) {
  using Value = Words<P, std::byte, Width>;
  const int parts = view.size - 1;
  const RankSet dealt_to = peers_of(view.rank, view.size) & ~only(call.root);
  const auto part_of = [root = call.root](int rank) { return rank - (rank > root); };

  const auto deal = each_tile<P, F>(parts, [&](Streams<P, F>& streams, const Tile& tile) {
    scatter<Value>(streams, view, tile, [&](int peer) { return input_of<P, Value, F>(call, tile, part_of(peer)); });
  });
  const auto copy =
      each_tile<P, F>(parts, [&](Streams<P, F>&, const Tile& tile) { copy_input<Value, P, F>(call, tile, parts); });
  // That keeps the root within its lead, and the others off what a relay has yet to pass on to it.
  const auto watch = each_tile<P, F>(parts, [](Streams<P, F>& streams, const Tile& tile) {
    streams.await_unread(kMulticast, (tile.index + 1) * tiles_sent(F) - 1);
  });

  const auto pass_on = each_tile<P, F>(parts, [&](Streams<P, F>& streams, const Tile& tile) {
    streams.template to_all<Value>(tile).fill(
        [dealt = streams.scattered(tile, only(call.root)), root = call.root,
         out = output_of<P, F>(call, tile, part_of(view.rank))](std::uint32_t at) {
          Value value{};
          dealt.for_each_rank(at, Value{}, [&](int rank, const Value& pack) {
            if (rank == root) value = pack;
          });
          return out.store(at, value), value;
        });
  });
  const auto pass_on_run = [&](const auto& run) {
    std::byte* const own = call.out + part_of(view.rank) * kTileDataBytes;
    run.read(run.streams.scattered(run.first, only(call.root)), call.root, own), run.multicast(own);
  };
  const auto gather = each_tile<P, F>(parts, [&](Streams<P, F>& streams, const Tile& tile) {
    gather_parts<Value, P, F>(streams.multicast(tile, dealt_to), call, tile, part_of);
  });
  const auto gather_run = [&](const auto& run) { run.gather(call.out, dealt_to, part_of); };

  const bool is_root = view.rank == call.root;
  pipeline<P, Pattern::root_scatters, F>(
      view, call, with_runs<P, F>(call, parts, deal, [&](const auto& run) { run.scatter(view, call.in, part_of); }),
      either(is_root, copy, with_runs<P, F>(call, parts, pass_on, pass_on_run)),
      either(is_root, watch, with_runs<P, F>(call, parts, gather, gather_run)));
}

}  // namespace tutti::detail
