#include "leaks/snapshot.hpp"

#include <dirent.h>
#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <thread>

#include "leaks/fault_injection.hpp"
#include "lib/base/clock.hpp"
#include "lib/base/owner.hpp"
#include "softnic/softnic.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

long count_entries(const char* path, std::string_view part = "") {
  const detail::Owner<DIR, closedir> folder{opendir(path)};
  long count = 0;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr)
    count += std::string_view{entry->d_name}.find(part) != std::string_view::npos;
  return count;
}

}  // namespace

ResourceSnapshot ResourceSnapshot::take() {
  // Threads come first: one that is ending frees the rest, and `changes` waits only while it sees one.
  const long threads = count_entries("/proc/self/task");
  const long objects = std::ssize(softnic::live_objects());
  return {.threads = threads,
          .descriptors = count_entries("/proc/self/fd"),
          .shm_entries = count_entries("/dev/shm", "tutti"),  // other programs use that folder too
          .mapped_bytes = live_mapped_bytes(),
          .verbs_objects = objects,
          .allocations = live_allocations()};
}

std::string ResourceSnapshot::changes() const {
  // The kernel lists a thread for a moment after it has been joined, which this snapshot may have seen too.
  ResourceSnapshot now = take();
  for (const auto deadline = detail::deadline_after(5s); now.threads > threads && detail::Clock::now() < deadline;) {
    std::this_thread::sleep_for(1ms);
    now = take();
  }
  std::string text;
  const auto note = [&](long change, std::string_view what) {
    if (change != 0) text += fmt::format("{:+} {}; ", change, what);
  };
  note(std::max(now.threads - threads, 0L), "threads");
  note(now.descriptors - descriptors, "descriptors");
  note(now.shm_entries - shm_entries, "entries in /dev/shm");
  note(now.mapped_bytes - mapped_bytes, "mapped bytes");
  note(now.verbs_objects - verbs_objects, "verbs objects");
  note(now.allocations - allocations, "allocations");
  return text;
}

}  // namespace tutti::test
