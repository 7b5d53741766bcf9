#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <string_view>
#include <utility>

#include "tutti/options.hpp"

namespace tutti::detail {

/// One rank's lines, on standard error or to the engine's logger.
class Log {
 public:
  Log(int rank, LogLevel level, decltype(Options::logger) logger = {})
      : rank_(rank), level_(level), logger_(std::move(logger)) {}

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
  void write(LogLevel level, std::string_view label, std::string_view text) const {
    if (level > level_) return;
    const std::string line = fmt::format("tutti[{}]: {}{}", rank_, label, text);
    try {
      // fmt::print would throw if standard error were closed.
      logger_ ? logger_(level, line) : void(std::fputs((line + '\n').c_str(), stderr));
    } catch (...) {  // NOLINT(bugprone-empty-catch): a logger's trouble is not the communicator's
    }
  }

  int rank_;
  LogLevel level_;
  decltype(Options::logger) logger_;
};

}  // namespace tutti::detail
