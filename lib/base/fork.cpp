#include "lib/base/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>

namespace tutti::detail {
namespace {

struct Kept {
  std::mutex mutex;
  std::set<int> descriptors;
  unsigned generation = 0;  // written only by a child, while it has one thread
};

Kept& kept() {
  // Never destroyed, since a static communicator may outlive it.
  static Kept* const instance = [] {
    const auto in_child = [] {
      // Replaced rather than closed, so that their numbers are not given out again.
      const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
      for (const int fd : kept().descriptors) dup3(null, fd, O_CLOEXEC);
      if (null >= 0) close(null);
      ++kept().generation;
      kept().mutex.unlock();
    };
    pthread_atfork([] { kept().mutex.lock(); }, [] { kept().mutex.unlock(); }, in_child);
    return new Kept;
  }();
  return *instance;
}

}  // namespace

CloseOnFork::CloseOnFork(int fd) : fd_(fd) {
  const std::scoped_lock lock{kept().mutex};
  if (fd > STDERR_FILENO) kept().descriptors.insert(fd);
}

CloseOnFork::~CloseOnFork() {
  const std::scoped_lock lock{kept().mutex};
  kept().descriptors.erase(fd_);
}

unsigned fork_generation() { return kept().generation; }

void keep_mappings_from_children(std::string_view prefix) {
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find(prefix) == std::string::npos) continue;
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream{line} >> std::hex >> begin >> dash >> end;
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTFORK);  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace tutti::detail
