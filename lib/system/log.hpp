#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <string_view>
#include <utility>

#include "tutti/options.hpp"

namespace tutti::detail {

/// One rank's lines on standard error.
class Log {
 public:
  Log(int rank, LogLevel level) : rank_(rank), level_(level) {}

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
    // fmt::print would throw if standard error were closed.
    if (level <= level_) std::fputs(fmt::format("tutti[{}]: {}{}\n", rank_, label, text).c_str(), stderr);
  }

  int rank_;
  LogLevel level_;
};

}  // namespace tutti::detail
