#include "lib/base/log.hpp"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>

#include "lib/base/clock.hpp"
#include "lib/base/threads.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t kMostQueuedLines = 256;
constexpr Seconds kFlushLimit = 1s;

void emit(const Log::Logger& logger, LogLevel level, const std::string& line) noexcept {
  try {
    if (logger) return logger(level, line);
    // Not through stdio, whose lock a blocked write would keep from the engine, and from exit.
    const std::string whole = line + '\n';
    std::ignore = ::write(STDERR_FILENO, whole.data(), whole.size());
  } catch (...) {  // NOLINT(bugprone-empty-catch): a logger's trouble is not the communicator's
  }
}

}  // namespace

class Log::Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue(int rank, Logger logger) : rank_(rank), logger_(std::move(logger)) {}

  void push(LogLevel level, std::string line) {
    const std::scoped_lock lock{mutex_};
    if (lines_.size() >= kMostQueuedLines && level != LogLevel::error) return void(++dropped_);
    lines_.emplace_back(level, std::move(line));
    if (writer_ != std::thread::id{}) return;
    try {
      std::thread thread = starting_thread([&] { return std::thread{&Queue::drain, shared_from_this()}; });
      writer_ = thread.get_id(), thread.detach();
    } catch (const OutOfResources&) {  // NOLINT(bugprone-empty-catch): the next line tries again
    }
  }

  void flush() {
    std::unique_lock lock{mutex_};
    if (writer_ != std::this_thread::get_id())
      changed_.wait_for(lock, kFlushLimit, [&] { return writer_ == std::thread::id{}; });
  }

  void release_logger() {
    std::unique_lock lock{mutex_};
    is_released_ = true;
    if (writer_ != std::this_thread::get_id()) changed_.wait(lock, [&] { return !is_in_logger_; });
  }

 private:
  void drain() {
    for (std::unique_lock lock{mutex_};; lines_.pop_front()) {
      if (lines_.empty() && dropped_ != 0)
        lines_.emplace_back(LogLevel::warn,
                            fmt::format("tutti[{}]: warning: {} lines were dropped while the log was blocked", rank_,
                                        std::exchange(dropped_, 0)));
      if (lines_.empty()) return writer_ = {}, changed_.notify_all();
      const auto& [level, line] = lines_.front();
      const bool uses_logger = is_in_logger_ = logger_ && !is_released_;
      lock.unlock();
      uses_logger ? emit(logger_, level, line) : emit({}, level, line);
      lock.lock();
      is_in_logger_ = false, changed_.notify_all();
    }
  }

  const int rank_;
  const Logger logger_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<LogLevel, std::string>> lines_;
  std::size_t dropped_ = 0;
  std::thread::id writer_;
  bool is_in_logger_ = false, is_released_ = false;
};

Log Log::queued() const {
  Log log{rank_, level_};
  log.queue_ = std::make_shared<Queue>(rank_, logger_);
  return log;
}

void Log::flush() const noexcept {
  if (queue_) queue_->flush();
}

void Log::release_logger() const noexcept {
  if (queue_) queue_->flush(), queue_->release_logger();
}

void Log::write(LogLevel level, std::string_view label, std::string_view text) const {
  if (level > level_) return;
  std::string line = fmt::format("tutti[{}]: {}{}", rank_, label, text);
  queue_ ? queue_->push(level, std::move(line)) : emit(logger_, level, line);
}

}  // namespace tutti::detail
