#include "lib/communicator/transfers.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "lib/communicator/arguments.hpp"

namespace tutti::detail {
namespace {

using QueueLengths = std::array<std::size_t, kQueues>;

QueueLengths lengths_of(std::span<const Transfer> transfers, int size) {
  QueueLengths lengths{};
  for (const Transfer& transfer : transfers)
    checked_message(transfer, size), ++lengths[queue_of(transfer.peer, transfer.incoming)];
  return lengths;
}

Message message_of(const Group& group, const Transfer& transfer, Leeway leeway) {
  Message message = checked_message(transfer, group.size());
  message.format = group.planner().format_of_message(message.dtype, message.bytes);
  if (leeway.types) message.dtype = DType::u8;
  return message;
}

/// Fills `call` with the messages at places `first` to `last` of their queues.
void load(TransferCall& call, const Group& group, std::span<const Transfer> transfers, const QueueLengths& lengths,
          std::size_t first, std::size_t last, Leeway leeway) {
  for (int queue = 0; queue < kQueues; ++queue)
    call.firsts[queue + 1] = call.firsts[queue] + std::clamp(lengths[queue], first, last) - first;
  call.chunking = {};
  QueueLengths places{};
  for (const Transfer& transfer : transfers) {
    const int queue = queue_of(transfer.peer, transfer.incoming);
    const std::size_t place = places[queue]++;
    if (place < first || place >= last) continue;
    const Message& message = call.messages[call.firsts[queue] + place - first] = message_of(group, transfer, leeway);
    const std::uint64_t bytes = message.bytes;
    while (call.chunking.blocks < kChannels && call.chunking.blocks * slice_bytes_of(bytes) < bytes)
      ++call.chunking.blocks;
  }
}

/// Starts as few calls as hold the group. Each takes all queues up to one place, so groups that match on all
/// ranks cannot wait for each other, wherever they are cut.
void start_all(Group& group, std::span<const Transfer> transfers, Stream stream, Leeway leeway = {}) {
  TransferCall call = group.empty_transfer();
  const QueueLengths lengths = lengths_of(transfers, group.size());
  const auto count_at = [&](std::size_t place) {
    return std::ranges::count_if(lengths, [&](std::size_t length) { return length > place; });
  };
  const std::size_t longest = std::max<std::size_t>(std::ranges::max(lengths), 1);
  for (std::size_t first = 0, last = 0; first != longest; first = last) {
    for (auto room = TransferCall::kMostMessages - count_at(last); room >= 0 && last != longest;)
      room -= count_at(++last);
    load(call, group, transfers, lengths, first, last, leeway);
    group.start(table_index(Kernel::transfer), call, stream);
  }
}

void refuse(Group& group, std::span<const Transfer> transfers) {
  for (int peer = 0; peer < group.size(); ++peer) {
    for (const bool incoming : {false, true}) {
      const auto is_of_queue = [=](const Transfer& each) { return each.peer == peer && each.incoming == incoming; };
      group.refuse_transfer(peer, incoming, std::ranges::count_if(transfers, is_of_queue));
    }
  }
}

}  // namespace

void send_recv(Group& group, std::span<const Transfer> transfers, Stream stream, Leeway leeway) {
  group.check();
  try {
    if (!leeway.overlap) require_separate(transfers, group.size());
    for (const Transfer& transfer : transfers)
      if (transfer.count != 0)
        group.runtime().require_reachable(transfer.incoming ? "out" : "in", transfer.data, stream);
    group.health().uses_messages.store(true, std::memory_order_relaxed);
    start_all(group, transfers, stream, leeway);
  } catch (...) {
    refuse(group, transfers);
    throw;
  }
  group.finish();
}

void send_recv_fenced(Group& group, std::span<const Transfer> transfers, Stream stream) {
  std::vector<Transfer> fenced;
  for (const Transfer& each : transfers)
    fenced.insert(fenced.end(), {{nullptr, 0, DType::f8e5m2, each.peer, each.incoming}, each});
  if (!fenced.empty()) send_recv(group, fenced, stream, {.overlap = true});
}

void compose(Group& group, const Signature& nearest, std::span<const Transfer> transfers, Stream stream) {
  group.check();
  in_steps(group, transfers, stream, [&] {
    group.run(nearest, nullptr, nullptr, stream);
    send_recv_fenced(group, transfers, stream);
  });
}

void poison_receives(Group& group, std::span<const Transfer> transfers, Stream stream) {
  // By now their kernels can do nothing else.
  if (group.has_stopped() && group.health().failed()) start_all(group, transfers, stream);
}

}  // namespace tutti::detail
