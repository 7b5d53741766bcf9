#include "lib/network/rma_protocol.hpp"

#include <algorithm>
#include <cstring>

#include "lib/base/error.hpp"
#include "lib/base/ranks.hpp"
#include "lib/transport/copy_queue.hpp"

namespace tutti::detail {
namespace {

/// A copy, so that what has been checked cannot change.
Command read_errand(std::span<const std::byte> entry) {
  Command command;
  std::memcpy(&command, entry.data(), sizeof command);
  return command;
}

}  // namespace

RmaProtocol::RmaProtocol(const Region& region, std::span<Peer> peers, int rank)
    : region_(region), rank_(rank), size_(static_cast<int>(peers.size())) {
  for (const int peer : Ranks{peers_of(rank, size_)})
    for (int index = 0; Path& path : peers[peer].connections()) queues_.push_back({peer, index++, &path, &peers[peer]});
}

bool RmaProtocol::turn() {
  // Read before the queues, so that the commands that came before a flush are seen before it.
  const std::uint64_t asked = calls_asked_.load(std::memory_order_acquire);
  if (asked == 0) return false;
  bool busy = false;
  for (Queue& queue : queues_) {
    busy |= take_errands(queue);
    busy |= answer_gets(queue);
    if (!queue.path->lane.idle()) queue.path->send_lane(queue.index, rank_);
    busy |= finish_jobs(queue);
  }
  return serve_roll_call(asked) || busy;
}

bool RmaProtocol::take_errands(Queue& queue) {
  const std::size_t before = queue.jobs.size();
  while (queue.jobs.size() < kQueueCommands) {
    const std::uint64_t number = queue.done + queue.jobs.size() + 1;
    const std::uint32_t offset = command_offset(queue.peer, queue.index, number, size_);
    if (acquire(word_at(region_.outbound(), offset)) != number) break;
    if (acquire(region_.outbound_head().abort)) break;  // a failure may have spoilt its data
    start(queue, region_.outbound().subspan(offset, sizeof(Command)));
  }
  return queue.jobs.size() != before;
}

void RmaProtocol::start(Queue& queue, std::span<const std::byte> entry) {
  const Command command = read_errand(entry);
  if (command.kind != Command::Kind::signal) in_window(command.target, command.bytes, rank_);
  if (queue.to->copy_queue) return start_copy(queue, command);
  Put put{{}, command.target};
  if (command.kind == Command::Kind::put) {
    put.data = in_window(command.source, command.bytes, rank_);
  } else if (command.kind == Command::Kind::put_value) {
    put.data = entry.subspan(offsetof(Command, value), std::min<std::size_t>(command.bytes, sizeof command.value));
  } else if (command.kind == Command::Kind::get) {
    // A put has one cell, and this one's must wake the peer's porter.
    if (command.signal != Command::kNoLine) fail("a kernel asked for a get with a signal");
    ++queue.gets_asked;
    put = {entry, command_offset(rank_, queue.index, queue.gets_asked, size_),
           cell_in(offsetof(InboundHead, gets), queue.index, rank_), queue.gets_asked};
  }
  if (command.signal != Command::kNoLine)
    put.cell = cell_of(command.signal, rank_), put.signal = add_up(queue, command);
  queue.jobs.push_back({queue.path->lane.push(put), queue.gets_asked, command.counter});
}

/// Kernels add to a mapped peer's cells themselves, so what comes this way has a second set, after those.
void RmaProtocol::start_copy(Queue& queue, const Command& command) {
  if (command.kind == Command::Kind::put)
    queue.path->traffic->count(in_window(command.source, command.bytes, rank_).size());
  const bool signals = command.signal != Command::kNoLine;
  std::uint64_t* const cell = signals ? &word_at(queue.to->mapped, cell_of(command.signal, size_ + rank_)) : nullptr;
  queue.jobs.push_back(
      {queue.to->copy_queue->push(command, cell, signals ? add_up(queue, command) : 0), 0, command.counter});
}

bool RmaProtocol::answer_gets(Queue& queue) {
  const std::uint64_t asked = acquire(region_.inbound_head().gets[queue.index].from[queue.peer]);
  if (asked == queue.gets_answered) return false;
  if (asked - queue.gets_answered > kQueueCommands) fail("rank {} overran its queue of gets", queue.peer);
  while (queue.gets_answered != asked) {
    const std::uint64_t number = ++queue.gets_answered;
    const Command get = read_errand(region_.inbound().subspan(command_offset(queue.peer, queue.index, number, size_)));
    in_window(get.target, get.bytes, queue.peer);
    queue.path->lane.push({in_window(get.source, get.bytes, queue.peer), get.target,
                           cell_in(offsetof(InboundHead, answers), queue.index, rank_), number});
  }
  return true;
}

bool RmaProtocol::finish_jobs(Queue& queue) {
  const std::uint64_t sent = queue.path->lane.finished(queue.path->carrier);
  if (queue.jobs.empty()) return false;
  const CopyQueue* const copies = queue.to->copy_queue;
  const std::uint64_t finished = copies ? copies->finished() : sent;
  const std::uint64_t answered = acquire(region_.inbound_head().answers[queue.index].from[queue.peer]);
  const std::uint64_t before = queue.done;
  for (; !queue.jobs.empty() && queue.jobs.front().put <= finished && queue.jobs.front().answer <= answered;
       queue.jobs.pop_front(), ++queue.done) {
    if (queue.jobs.front().counter == Command::kNoLine) continue;
    std::uint64_t& cell =
        word_at(region_.inbound(), cell_of(queue.jobs.front().counter, (copies ? size_ : 0) + queue.peer));
    release(cell, acquire(cell) + 1);
  }
  if (queue.done == before) return false;
  release(region_.outbound_head().commands_done[queue.peer][queue.index], queue.done);
  return true;
}

bool RmaProtocol::serve_roll_call(std::uint64_t asked) {
  if (asked == calls_made_) return false;
  if (std::exchange(calls_begun_, asked) != asked)
    for (Queue& queue : queues_) queue.owed_before_roll = queue.done + queue.jobs.size();
  if (std::ranges::any_of(queues_, [](const Queue& queue) { return queue.done < queue.owed_before_roll; }))
    return false;
  calls_made_ = asked;
  for (Queue& queue : queues_)
    queue.path->lane.push({{}, 0, cell_in(offsetof(InboundHead, flushes), queue.index, rank_), asked});
  release(region_.inbound_head().flushes[0].from[rank_], asked);
  return true;
}

std::span<std::byte> RmaProtocol::in_window(std::uint32_t offset, std::uint32_t bytes, int author) const {
  if (offset < part_bytes(size_) || !fits(region_.inbound(), offset, bytes, Put::kNoCell))
    fail("rank {} asked for {} bytes that lie outside all windows", author, bytes);
  return region_.inbound().subspan(offset, bytes);
}

std::uint64_t RmaProtocol::add_up(const Queue& queue, const Command& command) const {
  return word_at(region_.outbound(), cell_of(command.signal, queue.peer)) += command.amount;
}

std::uint32_t RmaProtocol::cell_of(std::uint32_t line, int rank) const {
  if (line >= kStripeLines) fail("a kernel named a signal or a counter outside all stripes");
  return cell_in(line_offset(0, size_), line, rank);
}

}  // namespace tutti::detail
