#include "lib/nccl/result.hpp"

#include <array>
#include <cstdio>
#include <mutex>

#include "lib/nccl/settings.hpp"

namespace tutti::detail::nccl {
namespace {

/// Fixed, since the error may be a lack of memory.
using Line = std::array<char, 2048>;

// As in NCCL, it is the process's: a watchdog asks about other threads' calls.
std::mutex last_line_mutex;
Line last_line;

void log_error(const char* line) noexcept {
  try {
    const Options options = settings();
    if (options.log == LogLevel::off) return;
    if (options.logger) return options.logger(LogLevel::error, fmt::format("tutti: {}", line));
  } catch (...) {  // NOLINT(bugprone-empty-catch): the error may be in the settings, or a lack of memory
  }
  std::fprintf(stderr, "tutti: %s\n", line);  // NOLINT(modernize-use-std-print)
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): the format is checked when it is compiled
ncclResult_t report(std::string_view function) noexcept {
  Line line{};
  const auto keep = [&](ncclResult_t result, std::string_view cause) {
    fmt::format_to_n(line.data(), line.size() - 1, "{}: {}", function, cause);
    const std::scoped_lock lock{last_line_mutex};
    // Many callers print only the result's name.
    if (line != last_line) log_error(line.data());
    return last_line = line, result;
  };
  try {
    throw;
  } catch (const NcclError& error) {
    return keep(error.result, error.what());
  } catch (const Error& error) {
    return keep(ncclInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return keep(ncclSystemError, error.what());
  }
}

}  // namespace tutti::detail::nccl

using namespace tutti::detail::nccl;

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local Line copy;
  const std::scoped_lock lock{last_line_mutex};
  return (copy = last_line).data();
}

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array kWords{"no error",
                                     "the GPU's runtime failed; tutti's log has the cause",
                                     "set-up or the system failed; tutti's log has the cause",
                                     "internal error; tutti's log has the cause",
                                     "invalid argument; tutti's log has the cause",
                                     "invalid usage, or more than tutti can do; its log has the cause",
                                     "the communicator has failed; tutti's log has the cause",
                                     "in progress",
                                     "timeout"};
  return static_cast<std::size_t>(result) < kWords.size() ? kWords[result] : "unknown result";
}
