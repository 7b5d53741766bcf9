#pragma once

#include <cstdint>
#include <deque>
#include <span>

#include "lib/base/fork.hpp"
#include "lib/base/owner.hpp"
#include "lib/transport/connection.hpp"

namespace tutti::detail {

/// Puts as frames on a socket. The receiving proxy plays the NIC: it reads the data into place, then stores the signal.
class TcpConnection final : public Connection {
 public:
  /// What precedes a put's data.
  struct Frame {
    std::uint64_t signal;
    std::uint32_t cell, target;
    std::uint64_t bytes;
  };
  static_assert(sizeof(Frame) == 24);

  TcpConnection(std::string name, Fd socket, std::span<std::byte> inbound)
      : Connection(std::move(name)), socket_(std::move(socket)), inbound_(inbound) {}

  bool progress() override;
  bool backed_up() const override { return !outgoing_.empty() && !broken(); }
  bool delivered() override;
  void check_liveness() override;

 protected:
  void start(const Put& put) override;

 private:
  bool send_some();
  bool receive_some();

  Fd socket_;
  CloseOnFork kept_{socket_.get()};
  std::span<std::byte> inbound_;
  std::deque<Put> outgoing_;
  std::size_t sent_ = 0;  // of the first outgoing put, frame included
  Frame incoming_{};
  std::size_t received_ = 0;
};

}  // namespace tutti::detail
