#pragma once

#include <cstdint>
#include <deque>
#include <span>

#include "lib/base/bytes.hpp"
#include "lib/base/fork.hpp"
#include "lib/base/owner.hpp"
#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

/// Puts as frames on a socket. The receiving proxy plays the NIC: it lands the data, then stores the signal.
class TcpConnection final : public Connection {
 public:
  /// What precedes a put's data.
  struct Frame {
    MemoryId memory;
    std::uint64_t signal;
    std::uint32_t cell, target;
    std::uint32_t bytes;
    std::uint32_t ack = 0;  // how many more of the other end's puts have landed since the last frame
  };
  /// The memory of a frame that is no put, and only brings an ack.
  static constexpr MemoryId kNoMemory = ~MemoryId{0};
  static_assert(sizeof(Frame) == 32);

  TcpConnection(std::string name, Fd socket, const MemoryTable& memories, std::size_t read_bytes = 256 << 10)
      : Connection(std::move(name)), socket_(std::move(socket)), memories_(memories), arrivals_(read_bytes) {}

  bool progress() override;
  bool backed_up() const override { return !outgoing_.empty() && !broken(); }
  bool delivered() override { return outgoing_.empty() && bytes_acknowledged() == buffered_; }
  std::uint64_t bytes_buffered() const override { return buffered_; }
  std::uint64_t bytes_acknowledged() const override;
  void check_liveness() override;
  Clock::duration silence() const override { return silence_; }

  /// How many puts the peer has said that it has landed. It says so only with a put of its own, or by `send_ack`.
  std::uint64_t acks() const { return acks_; }
  bool owes_ack() const { return owed_ != 0 && outgoing_.empty(); }
  void send_ack() { start({}); }

 protected:
  void start(const Put& put) override;

 private:
  bool send_some();
  /// True if the socket may hold more.
  bool receive_some();
  /// Takes what it can of one put off the front of `arrived`. True if that ends the put.
  bool land_some(std::span<const std::byte>& arrived);

  Fd socket_;
  CloseOnFork kept_{socket_.get()};
  const MemoryTable& memories_;
  std::deque<Put> outgoing_;
  Frame frame_{};         // of the first outgoing put
  std::size_t sent_ = 0;  // of that put, frame included
  std::uint64_t buffered_ = 0, acks_ = 0;
  std::uint32_t owed_ = 0;
  Frame incoming_{};
  std::span<std::byte> part_;  // that it goes to; empty between puts
  std::size_t landed_ = 0;     // of its data
  bool has_moved_data_ = false;
  Clock::duration silence_{};
  /// Reads go here and not into place, since one may end inside a word and the kernel may store a word in parts.
  Bytes arrivals_;
  std::size_t waiting_ = 0;  // at its start: the first bytes of a frame or of a word
};

}  // namespace tutti::detail
