#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "lib/network/path.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Runs the commands of users' kernels, and answers peers' gets. Each connection has one queue, which its contexts
/// share.
class RmaProtocol {
 public:
  RmaProtocol(const Region& region, std::span<Peer> peers, int rank);

  /// From any thread: once all commands so far are done, signal every rank on every connection. Returns the number that
  /// the cells of the flush will then show. Until the first, the porter sleeps.
  std::uint64_t flush_all() { return ++calls_asked_; }
  bool awake() const { return calls_asked_.load(std::memory_order_acquire) != 0; }

  /// True if it did anything. Throws Error if a command is malformed.
  bool turn();

 private:
  struct Job {
    std::uint64_t put, answer;  // the numbers that it waits for
    std::uint32_t counter;
  };
  struct Queue {
    int peer, index;
    Path* path;
    const Peer* to;
    std::deque<Job> jobs{};
    std::uint64_t done = 0, owed_before_roll = 0;
    std::uint64_t gets_asked = 0, gets_answered = 0;
  };

  bool take_errands(Queue& queue);
  void start(Queue& queue, std::span<const std::byte> entry);
  void start_copy(Queue& queue, const Command& command);
  bool answer_gets(Queue& queue);
  bool finish_jobs(Queue& queue);
  bool serve_roll_call(std::uint64_t asked);
  std::span<std::byte> in_window(std::uint32_t offset, std::uint32_t bytes, int author) const;
  /// The running total of a signal to the queue's peer, with this command's amount.
  std::uint64_t add_up(const Queue& queue, const Command& command) const;
  std::uint32_t cell_of(std::uint32_t line, int rank) const;

  const Region& region_;
  int rank_, size_;
  std::vector<Queue> queues_;
  std::atomic<std::uint64_t> calls_asked_ = 0;
  std::uint64_t calls_begun_ = 0, calls_made_ = 0;
};

}  // namespace tutti::detail
