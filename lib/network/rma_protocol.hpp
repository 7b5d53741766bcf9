#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "lib/network/health.hpp"
#include "lib/network/path.hpp"
#include "lib/network/protocol.hpp"
#include "lib/network/regions.hpp"
#include "lib/transport/copy_queue.hpp"
#include "lib/transport/sdma_queue.hpp"

namespace tutti::detail {

/// Runs the commands of users' kernels, and answers peers' gets. Each path has one queue, which its contexts share.
class RmaProtocol final : public Protocol {
 public:
  /// Where a queue's commands go. Kernels write a mapped peer themselves, unless it has a copy queue.
  struct Route {
    int peer, path;
    Flow* flow = nullptr;
    CopyQueue* copy_queue = nullptr;
    Traffic* copied = nullptr;
    const SdmaQueue* sdma = nullptr;  // kernels feed it themselves, so it is only waited for
  };

  RmaProtocol(const RmaRegion& region, const RegisteredMemory& memory, const Health& health, int rank, int size,
              std::span<const Route> routes);

  bool poll() override;
  RankSet undelivered() const override;

  /// Once all commands so far are done, signals every peer on every path. Returns the number that the peers' flush
  /// cells will then show.
  std::uint64_t flush_all();
  /// The peers for which one of those commands is not done yet.
  RankSet unflushed() const;
  /// For a rank that has closed: from now on it only answers gets, and its copy queues may go.
  void stop_taking_commands();

 private:
  struct PendingOp {
    std::uint64_t put, answer;  // the numbers that it waits for
    std::uint32_t counter;
  };
  struct Queue : Route {
    std::deque<PendingOp> pending{};
    std::uint64_t done = 0, owed_before_flush = 0;
    std::uint64_t gets_asked = 0, gets_answered = 0, signalled = 0;
  };

  /// How many commands, or SDMA packets, have been taken, and how many of those are done.
  static std::uint64_t taken(const Queue& queue);
  std::uint64_t done(const Queue& queue) const;
  std::span<std::byte> next_command(const Queue& queue) const;
  bool take_commands(Queue& queue);
  void start(Queue& queue, std::span<const std::byte> entry);
  void start_copy(Queue& queue, const Command& command);
  std::uint64_t push_signalled(Queue& queue, const Put& put, const Command& command);
  bool answer_gets(Queue& queue);
  bool finish_ops(Queue& queue);
  bool finish_flush();
  std::span<std::byte> in_window(std::uint32_t offset, std::uint32_t bytes, int author) const;
  /// The running total of a signal to the queue's peer, with this command's amount.
  std::uint64_t add_up(const Queue& queue, const Command& command) const;
  std::uint32_t cell_of(std::uint32_t line, int rank) const;

  const RmaRegion& region_;
  const RegisteredMemory& memory_;
  const Health& health_;
  int rank_, size_;
  std::vector<Queue> queues_;
  std::uint64_t flushes_asked_ = 0, flushes_made_ = 0;
  bool takes_commands_ = true;
};

}  // namespace tutti::detail
