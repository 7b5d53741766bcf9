#pragma once

#include <algorithm>
#include <map>

#include "lib/base/fork.hpp"
#include "lib/base/socket.hpp"
#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

/// A peer on this machine. Kernels write its regions directly, so this carries only the proxies' own puts, and the
/// files by which regions are mapped.
class ShmConnection final : public Connection {
 public:
  /// The system closes `socket` when the peer dies.
  ShmConnection(Fd socket, std::span<std::byte> peers_control)
      : Connection("shared memory"), socket_(std::move(socket)), control_(peers_control) {}

  bool progress() override { return false; }
  bool delivered() override { return true; }
  void check_liveness() override try {
    while (std::optional passed = receive_file(socket_)) files_[passed->tag] = std::move(passed->file);
  } catch (const ConnectionClosed& closed) {
    break_off(closed.what());
  }

  void pass_file(MemoryId id, const Fd& file) const { send_file(socket_, id, file); }
  /// The one that the peer has passed, if it has.
  Fd take_file(MemoryId id) {
    check_liveness();
    auto found = files_.extract(id);
    return found ? std::move(found.mapped()) : Fd{};
  }

 protected:
  void start(const Put& put) override {
    std::copy_n(put.data.data(), put.data.size(), control_.data() + put.target);
    publish(control_, put.cell, put.signal);
    finish_put();
  }

 private:
  Fd socket_;
  CloseOnFork close_on_fork_{socket_.get()};
  std::span<std::byte> control_;
  std::map<MemoryId, Fd> files_;
};

}  // namespace tutti::detail
