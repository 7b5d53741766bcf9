#include "lib/network/rma_protocol.hpp"

#include <algorithm>

#include "lib/base/bytes.hpp"

namespace tutti::detail {

RmaProtocol::RmaProtocol(const RmaRegion& region, const RegisteredMemory& memory, const Health& health, int rank,
                         int size, std::span<const Route> routes)
    : region_(region), memory_(memory), health_(health), rank_(rank), size_(size) {
  for (const Route& route : routes) queues_.push_back({route});
}

bool RmaProtocol::poll() {
  bool busy = false;
  for (Queue& queue : queues_) {
    if (queue.flow) busy |= answer_gets(queue);
    if (takes_commands_) busy |= take_commands(queue), busy |= finish_ops(queue);
  }
  return finish_flush() || busy;
}

RankSet RmaProtocol::undelivered() const {
  RankSet peers = 0;
  for (const Queue& queue : queues_)
    peers |= done(queue) >= taken(queue) && next_command(queue).empty() ? 0 : only(queue.peer);
  return peers;
}

void RmaProtocol::stop_taking_commands() {
  takes_commands_ = false;
  for (Queue& queue : queues_) queue.sdma = nullptr;
}

std::uint64_t RmaProtocol::taken(const Queue& queue) {
  return queue.sdma ? queue.sdma->submitted() : queue.done + queue.pending.size();
}

std::uint64_t RmaProtocol::done(const Queue& queue) const {
  return acquire(region_.outbound_head().commands_done[queue.peer][queue.path]);
}

/// Empty if no kernel has queued it yet.
std::span<std::byte> RmaProtocol::next_command(const Queue& queue) const {
  const std::uint64_t number = queue.done + queue.pending.size() + 1;
  const std::span entry = region_.outbound().subspan(command_offset(queue.peer, queue.path, number), sizeof(Command));
  return acquire(word_at(entry, 0)) == number ? entry : std::span<std::byte>{};
}

bool RmaProtocol::take_commands(Queue& queue) {
  const std::size_t before = queue.pending.size();
  while (queue.pending.size() < kQueueCommands) {
    const std::span entry = next_command(queue);
    if (entry.empty() || health_.failed()) break;  // a failure may have spoilt its data
    start(queue, entry);
  }
  return queue.pending.size() != before;
}

void RmaProtocol::start(Queue& queue, std::span<const std::byte> entry) {
  std::span bytes = entry;
  const auto command = take_value<Command>(bytes);  // a copy, so that what has been checked cannot change
  if (command.kind != Command::Kind::signal) in_window(command.target, command.bytes, rank_);
  if (queue.copy_queue) return start_copy(queue, command);
  if (!queue.flow) fail("a kernel queued a command for rank {}, which it must write itself", queue.peer);
  Put put{&memory_, {}, command.target};
  if (command.kind == Command::Kind::put) {
    put.data = in_window(command.source, command.bytes, rank_);
  } else if (command.kind == Command::Kind::put_value) {
    put.data = entry.subspan(offsetof(Command, value), std::min<std::size_t>(command.bytes, sizeof command.value));
  } else if (command.kind == Command::Kind::get) {
    // A put has one cell, and this one's must wake the peer's proxy.
    if (command.signal != Command::kNoLine) fail("a kernel asked for a get with a signal");
    ++queue.gets_asked;
    put = {&memory_, entry, command_offset(rank_, queue.path, queue.gets_asked),
           cell_in(offsetof(RmaInboundHead, gets), queue.path, rank_), queue.gets_asked};
  }
  const std::uint64_t number =
      command.signal == Command::kNoLine ? queue.flow->push(put) : push_signalled(queue, put, command);
  queue.pending.push_back({number, queue.gets_asked, command.counter});
}

/// A user's signal may add 0 or wrap, and so proves nothing. Where a replay may need a proof, a sequence goes ahead of
/// it. The signal is a running total, so it may then land twice.
std::uint64_t RmaProtocol::push_signalled(Queue& queue, const Put& put, const Command& command) {
  Put signal{&memory_, put.data, put.target, cell_of(command.signal, rank_), add_up(queue, command)};
  if (queue.flow->path().can_fail_over()) {
    const std::uint32_t cell = cell_in(offsetof(RmaInboundHead, put_sequences), queue.path, rank_);
    queue.flow->push({&memory_, put.data, put.target, cell, ++queue.signalled});
    signal.data = {};
  }
  return queue.flow->push(signal, false);
}

/// Kernels add to a mapped peer's cells themselves, so what comes this way has a second set, after those.
void RmaProtocol::start_copy(Queue& queue, const Command& command) {
  if (command.kind == Command::Kind::put) queue.copied->count(in_window(command.source, command.bytes, rank_).size());
  const bool signals = command.signal != Command::kNoLine;
  std::uint64_t* const cell =
      signals ? &word_at(region_.mapped(queue.peer), cell_of(command.signal, size_ + rank_)) : nullptr;
  queue.pending.push_back(
      {queue.copy_queue->push(command, cell, signals ? add_up(queue, command) : 0), 0, command.counter});
}

bool RmaProtocol::answer_gets(Queue& queue) {
  const std::uint64_t asked = acquire(region_.inbound_head().gets[queue.path].from[queue.peer]);
  if (asked == queue.gets_answered) return false;
  if (asked - queue.gets_answered > kQueueCommands) fail("rank {} overran its queue of gets", queue.peer);
  while (queue.gets_answered != asked) {
    const std::uint64_t number = ++queue.gets_answered;
    std::span<const std::byte> entry = region_.inbound().subspan(command_offset(queue.peer, queue.path, number));
    const auto get = take_value<Command>(entry);
    in_window(get.target, get.bytes, queue.peer);
    queue.flow->push({&memory_, in_window(get.source, get.bytes, queue.peer), get.target,
                      cell_in(offsetof(RmaInboundHead, answers), queue.path, rank_), number});
  }
  return true;
}

bool RmaProtocol::finish_ops(Queue& queue) {
  if (queue.pending.empty()) return false;
  const std::uint64_t finished = queue.copy_queue ? queue.copy_queue->finished() : queue.flow->finished();
  const std::uint64_t answered = acquire(region_.inbound_head().answers[queue.path].from[queue.peer]);
  const std::uint64_t before = queue.done;
  for (; !queue.pending.empty() && queue.pending.front().put <= finished && queue.pending.front().answer <= answered;
       queue.pending.pop_front(), ++queue.done) {
    const std::uint32_t counter = queue.pending.front().counter;
    if (counter == Command::kNoLine) continue;
    std::uint64_t& cell = word_at(region_.inbound(), cell_of(counter, (queue.copy_queue ? size_ : 0) + queue.peer));
    release(cell, acquire(cell) + 1);
  }
  if (queue.done == before) return false;
  release(region_.outbound_head().commands_done[queue.peer][queue.path], queue.done);
  return true;
}

std::uint64_t RmaProtocol::flush_all() {
  for (Queue& queue : queues_) {
    take_commands(queue);
    queue.owed_before_flush = taken(queue);
  }
  return ++flushes_asked_;
}

RankSet RmaProtocol::unflushed() const {
  RankSet peers = 0;
  for (const Queue& queue : queues_) peers |= done(queue) < queue.owed_before_flush ? only(queue.peer) : 0;
  return peers;
}

bool RmaProtocol::finish_flush() {
  if (flushes_made_ == flushes_asked_ || unflushed()) return false;
  flushes_made_ = flushes_asked_;
  for (const Queue& queue : queues_) {
    const std::uint32_t cell = cell_in(offsetof(RmaInboundHead, flushes), queue.path, rank_);
    queue.flow ? void(queue.flow->push({&memory_, {}, 0, cell, flushes_made_}))
               : publish(region_.mapped(queue.peer), cell, flushes_made_);
  }
  return true;
}

std::span<std::byte> RmaProtocol::in_window(std::uint32_t offset, std::uint32_t bytes, int author) const {
  if (offset < windows_offset(size_) || !fits(region_.inbound(), offset, bytes, Put::kNoCell))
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
