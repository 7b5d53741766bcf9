// From exceptions to NCCL's results.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <string_view>

#include "lib/base/error.hpp"
#include "lib/nccl/abi.hpp"

namespace tutti::detail::nccl {

/// An error with its result. Any other Error stands for a bad argument.
struct NcclError : Error {
  NcclError(ncclResult_t its_result, const std::string& message) : Error(message), result(its_result) {}

  ncclResult_t result;
};

/// Keeps the exception that is being handled for ncclGetLastError, logs it if it is news, and returns its result.
ncclResult_t report(std::string_view function) noexcept;

template <class Action>
ncclResult_t result_of(std::string_view function, Action action) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(action())>) {
      return action(), ncclSuccess;
    } else {
      return action();
    }
  } catch (...) {
    return report(function);
  }
}

/// Where a result is to go.
template <class T>
T& given(T* place, std::string_view name) {
  if (!place) fail("{} is null", name);
  return *place;
}

inline ncclStructHead checked_head(const ncclStructHead& head, std::string_view initializer) {
  if (head.size < sizeof head || head.magic != ncclStructHead::kMagic)
    fail("the config is not set up; expected {}", initializer);
  return head;
}

/// A copy of the caller's struct, with defaults for the members that its version lacks.
template <class T>
T read_struct(const T& theirs, std::string_view initializer) {
  T copy{checked_head(theirs.head, initializer)};
  std::memcpy(static_cast<void*>(&copy), &theirs, std::min(copy.head.size, sizeof copy));
  return copy;
}

[[noreturn]] inline void cannot(std::string_view what) {
  throw NcclError{ncclInvalidUsage, fmt::format("tutti, which stands in for NCCL here, cannot {}", what)};
}

}  // namespace tutti::detail::nccl
