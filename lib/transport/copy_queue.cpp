#include "lib/transport/copy_queue.hpp"

#include <pthread.h>

#include "lib/base/error.hpp"
#include "lib/base/shared_word.hpp"
#include "lib/base/threads.hpp"

namespace tutti::detail {

std::uint64_t CopyQueue::push(const Command& command, std::uint64_t* cell, std::uint64_t signal) {
  // Started by the proxy, it inherits that thread's cores.
  if (!thread_.joinable())
    thread_ = starting_thread([&] { return std::jthread{[this](const std::stop_token& stop) { serve(stop); }}; });
  Copy copy{nullptr, {}, cell, signal, cell || command.counter != Command::kNoLine};
  if (command.kind == Command::Kind::put) {
    copy.to = device_comm_.part(command.target_on_device, peer_) + command.target;
    copy.from = {device_comm_.part(command.source_on_device, rank_) + command.source, command.bytes};
  }
  const std::scoped_lock lock{mutex_};
  waiting_.push_back(copy);
  wake_.notify_one();
  return ++pushed_;
}

std::uint64_t CopyQueue::finished() const {
  if (failed_) fail("its copy queue to rank {} broke: {}", peer_, fault_);
  return finished_;
}

void CopyQueue::serve(const std::stop_token& stop) try {
  pthread_setname_np(pthread_self(), "tutti-copy");
  for (std::vector<Copy> batch;; batch.clear()) {
    {
      std::unique_lock lock{mutex_};
      wake_.wait(lock, stop, [&] { return !waiting_.empty(); });
      if (stop.stop_requested()) return;
      batch.swap(waiting_);
    }
    carry_out(batch);
  }
} catch (const std::exception& error) {
  fault_ = error.what(), failed_ = true;
}

void CopyQueue::carry_out(std::span<const Copy> copies) {
  std::uint64_t number = finished_;
  for (const Copy& copy : copies) {
    ++number;
    if (!copy.from.empty()) engine_->start(copy.to, copy.from);
    if (!copy.awaited && &copy != &copies.back()) continue;
    engine_->wait();
    if (copy.cell) release(*copy.cell, copy.signal);
    finished_ = number;
  }
}

}  // namespace tutti::detail
