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

/// This process lacks something, so the cause is not to be looked for in the network, and trying again will not help.
struct OutOfResources : Error {
  using Error::Error;
};

inline std::string errno_text(int code = errno) {
  const char* const advice = code == EMFILE ? " (raise the limit with `ulimit -n`; Docker: --ulimit nofile=65536)" : "";
  return std::generic_category().message(code) + advice;
}

/// Passes on a system call's result, or throws its errno.
template <class Result>
Result or_fail(Result result, std::string_view doing) {
  if (result >= 0) return result;
  const int code = errno;
  const std::string text = fmt::format("cannot {}: {}", doing, errno_text(code));
  if (code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS) throw OutOfResources{text};
  throw Error{text};
}

}  // namespace tutti::detail
