#pragma once

#include <fcntl.h>
#include <unistd.h>

namespace tutti::detail {

/// Call it before opening anything, or having a library do so. With standard error closed, a new descriptor would
/// become number 2 and be sent the process's warnings. What takes a closed stream's place fails like a closed one.
inline void reserve_standard_streams() noexcept {
  int fd = 0;
  while (fd >= 0 && fd <= STDERR_FILENO) fd = open("/", O_PATH | O_CLOEXEC);
  if (fd >= 0) close(fd);
}

}  // namespace tutti::detail
