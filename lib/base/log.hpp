#pragma once

#include <fmt/core.h>

#include <memory>
#include <string_view>
#include <utility>

#include "tutti/options.hpp"

namespace tutti::detail {

/// One rank's lines, on standard error or to the engine's logger.
class Log {
 public:
  using Logger = decltype(Options::logger);

  Log(int rank, LogLevel level, Logger logger = {}) : rank_(rank), level_(level), logger_(std::move(logger)) {}

  /// A log that never blocks. Its lines wait in a bounded queue, for a thread that lives only while there are any.
  Log queued() const;
  /// Waits a moment for the queued lines to be written.
  void flush() const noexcept;
  /// The same, after which the engine's logger is never called again: later lines go to standard error.
  void release_logger() const noexcept;

  void error(std::string_view text) const { write(LogLevel::error, "error: ", text); }

  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::warn, "warning: ", fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::info, "", fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  class Queue;

  void write(LogLevel level, std::string_view label, std::string_view text) const;

  int rank_;
  LogLevel level_;
  Logger logger_;
  std::shared_ptr<Queue> queue_;  // which then has the logger
};

}  // namespace tutti::detail
