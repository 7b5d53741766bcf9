#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "lib/base/fork.hpp"
#include "lib/transport/connection.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// A peer on this machine, whose inbound part is mapped here. Kernels write it directly; the proxy only calls the
/// roll and says farewell.
class ShmConnection final : public Connection {
 public:
  /// Nothing travels on `socket`: the system closes it when the peer dies.
  ShmConnection(Fd socket, Mapping inbound)
      : Connection("shared memory"), socket_(std::move(socket)), inbound_(std::move(inbound)) {}

  bool progress() override { return false; }
  bool delivered() override { return true; }
  void check_liveness() override {
    char byte = 0;
    if (recv(socket_.get(), &byte, 1, 0) >= 0 || errno != EAGAIN) break_off("its process has ended");
  }

 protected:
  void start(const Put& put) override {
    std::copy_n(put.data.data(), put.data.size(), inbound_.data() + put.target);
    publish(inbound_.bytes(), put.cell, put.signal);
    finish_put();
  }

 private:
  Fd socket_;
  CloseOnFork kept_{socket_.get()};
  Mapping inbound_;
};

}  // namespace tutti::detail
