#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace tutti::detail {

/// Whether the CPU may read at an address. It may not in a GPU's memory, whichever driver has made it.
inline bool is_readable(const void* address) {
  // Linux reads the signal mask before it finds that -1 is no way to apply one.
  const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(address) / sizeof(std::uint64_t) * sizeof(std::uint64_t);
  return word != 0 && (syscall(SYS_rt_sigprocmask, -1, word, nullptr, sizeof(std::uint64_t)) == 0 || errno != EFAULT);
}

}  // namespace tutti::detail
