#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "tutti/error.hpp"

namespace tutti::detail {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

inline std::string errno_text(int code = errno) { return std::generic_category().message(code); }

/// Passes on a system call's result, or throws its errno.
template <class Result>
Result or_fail(Result result, std::string_view doing) {
  if (result < 0) fail("cannot {}: {}", doing, errno_text());
  return result;
}

}  // namespace tutti::detail
