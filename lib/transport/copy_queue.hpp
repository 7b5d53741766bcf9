#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "lib/runtime/copy_engine.hpp"
#include "tutti/detail/protocol/device_comm.hpp"

namespace tutti::detail {

/// Users' large puts to a mapped peer, and the signals behind them. It has a thread of its own, because a call of a
/// GPU's runtime may block and the proxy must not.
class CopyQueue {
 public:
  CopyQueue(std::unique_ptr<CopyEngine> engine, const DeviceComm& comm, int rank, int peer)
      : engine_(std::move(engine)), device_comm_(comm), rank_(rank), peer_(peer) {}

  /// For a checked command. Once its data has landed, `signal` goes into `cell`, if there is one. Returns its number.
  std::uint64_t push(const Command& command, std::uint64_t* cell, std::uint64_t signal);
  /// The number up to which all have landed. Throws Error if the engine has failed.
  std::uint64_t finished() const;

 private:
  struct Copy {
    std::byte* to;
    std::span<const std::byte> from;
    std::uint64_t* cell;
    std::uint64_t signal;
    bool awaited;  // by a signal or a counter
  };

  void serve(const std::stop_token& stop);
  void carry_out(std::span<const Copy> copies);

  std::unique_ptr<CopyEngine> engine_;
  const DeviceComm& device_comm_;
  int rank_, peer_;
  std::uint64_t pushed_ = 0;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::vector<Copy> waiting_;
  std::atomic<std::uint64_t> finished_ = 0;
  std::atomic<bool> failed_ = false;
  std::string fault_;
  std::jthread thread_;
};

}  // namespace tutti::detail
