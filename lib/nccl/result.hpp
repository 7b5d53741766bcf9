// From exceptions to NCCL's results.
#pragma once

#include <exception>
#include <string_view>

#include "lib/nccl/abi.hpp"
#include "lib/system/error.hpp"
#include "tutti/options.hpp"

namespace tutti::detail::nccl {

/// An error with its result. Any other Error stands for a bad argument.
struct Verdict : Error {
  Verdict(ncclResult_t its_result, const std::string& message) : Error(message), result(its_result) {}

  ncclResult_t result;
};

/// The environment's, over the defaults that NCCL's callers need. The device is the calling thread's GPU, unless
/// TUTTI_DEVICE is `host`; its index is not looked up.
Options settings();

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

[[noreturn]] inline void cannot(std::string_view what) {
  throw Verdict{ncclInvalidUsage, fmt::format("tutti, which stands in for NCCL here, cannot {}", what)};
}

}  // namespace tutti::detail::nccl
