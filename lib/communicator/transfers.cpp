#include "lib/communicator/transfers.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "lib/communicator/arguments.hpp"

namespace tutti::detail {
namespace {

using QueueLengths = std::array<std::size_t, kQueues>;

QueueLengths lengths_of(std::span<const Transfer> group, int size) {
  QueueLengths lengths{};
  for (const Transfer& transfer : group)
    checked_message(transfer, size), ++lengths[queue_of(transfer.peer, transfer.incoming)];
  return lengths;
}

/// Fills `call` with the messages at places `first` to `last` of their queues.
void load(TransferCall& call, std::span<const Transfer> group, const QueueLengths& lengths, std::size_t first,
          std::size_t last, int size) {
  for (int queue = 0; queue < kQueues; ++queue)
    call.starts[queue + 1] = call.starts[queue] + std::clamp(lengths[queue], first, last) - first;
  call.cut = {1, kPieceBytes};
  QueueLengths places{};
  for (const Transfer& transfer : group) {
    const int queue = queue_of(transfer.peer, transfer.incoming);
    const std::size_t place = places[queue]++;
    if (place < first || place >= last) continue;
    const Message& message = call.messages[call.starts[queue] + place - first] = checked_message(transfer, size);
    const std::uint64_t bytes = message.header.count;
    while (call.cut.contexts < call.channels && call.cut.contexts * piece_bytes_of(bytes) < bytes) ++call.cut.contexts;
  }
}

/// Calls `launch` on as few calls as hold the group. Each takes all queues up to one place, so groups that match on all
/// ranks cannot wait for each other, wherever they are cut.
template <class Launch>
void for_each_call(TransferCall call, std::span<const Transfer> group, int size, Launch launch) {
  const QueueLengths lengths = lengths_of(group, size);
  const auto count_at = [&](std::size_t place) {
    return std::ranges::count_if(lengths, [&](std::size_t length) { return length > place; });
  };
  const std::size_t longest = std::max<std::size_t>(std::ranges::max(lengths), 1);
  for (std::size_t first = 0, last = 0; first != longest; first = last) {
    for (auto room = TransferCall::kMostMessages - count_at(last); room >= 0 && last != longest;)
      room -= count_at(++last);
    load(call, group, lengths, first, last, size);
    launch(call);
  }
}

void start_all(Core& core, std::span<const Transfer> group, Stream stream) {
  for_each_call(core.empty_transfer(), group, core.size(),
                [&](const TransferCall& call) { core.start(table_index(Kernel::transfer), call, stream); });
}

void refuse(Core& core, std::span<const Transfer> group) {
  for (int peer = 0; peer < core.size(); ++peer) {
    for (const bool incoming : {false, true}) {
      const auto is_of_queue = [=](const Transfer& each) { return each.peer == peer && each.incoming == incoming; };
      core.refuse_transfer(peer, incoming, std::ranges::count_if(group, is_of_queue));
    }
  }
}

}  // namespace

void send_recv(Core& core, std::span<const Transfer> group, Stream stream, Overlap overlap) {
  core.check();
  try {
    if (overlap == Overlap::refused) require_separate(group, core.size());
    for (const Transfer& transfer : group)
      if (transfer.count != 0)
        core.runtime().require_reachable(transfer.incoming ? "out" : "in", transfer.data, stream);
    core.proxy().expect_messages();
    start_all(core, group, stream);
  } catch (...) {
    refuse(core, group);
    throw;
  }
  core.finish();
}

void send_recv_fenced(Core& core, std::span<const Transfer> group, Stream stream) {
  std::vector<Transfer> fenced;
  for (const Transfer& each : group)
    fenced.insert(fenced.end(), {{nullptr, 0, DType::f8e5m2, each.peer, each.incoming}, each});
  if (!fenced.empty()) send_recv(core, fenced, stream, Overlap::allowed);
}

void compose(Core& core, const Signature& nearest, std::span<const Transfer> group, Stream stream) {
  core.check();
  in_steps(core, group, stream, [&] {
    core.run(nearest, nullptr, nullptr, stream);
    send_recv_fenced(core, group, stream);
  });
}

void poison_receives(Core& core, std::span<const Transfer> group, Stream stream) {
  // By now their kernels can do nothing else.
  if (core.has_stopped()) start_all(core, group, stream);
}

void send_recv_aside(Core& core, std::span<const Transfer> group) {
  const std::unique_ptr host = make_host_runtime(0);
  View view = core.view();
  view.states = host->states(), view.outbound = core.region().outbound().data();
  for (int rank = 0; rank < core.size(); ++rank)
    view.twins[rank] = view.inbound[rank] =
        (rank == core.rank() ? core.region().inbound() : core.fabric().peers[rank].mapped).data();
  core.proxy().expect_messages();
  constexpr std::array<std::uint64_t, kQueues> kNoRefusals{};
  for_each_call({{}, core.set_up_pieces(), kNoRefusals.data(), kUsersChannels, 1, {}, {}}, group, core.size(),
                [&](const TransferCall& call) {
                  host->run(table_index(Kernel::transfer), view, call, 1);
                  if (view.driver) core.proxy().finish_driving();
                  core.check();
                });
}

}  // namespace tutti::detail
