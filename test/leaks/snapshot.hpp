#pragma once

#include <string>

namespace tutti::test {

/// What this process holds. A snapshot holds nothing itself.
struct ResourceSnapshot {
  static ResourceSnapshot take();

  /// What the process now holds more or less of, such as "+1 descriptors". Empty if nothing.
  std::string changes() const;

  long threads, descriptors, shm_entries, mapped_bytes, verbs_objects, allocations;
};

}  // namespace tutti::test
