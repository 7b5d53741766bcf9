#pragma once

#include <cstdint>

#include "tutti/detail/platform/qualifiers.hpp"

namespace tutti::detail {

/// The smallest of the groups in which users' threads make a call together. Warps and blocks have the same members.
struct OneThread {
  static TUTTI_DEVICE int thread() { return 0; }
  static TUTTI_DEVICE int threads() { return 1; }
  /// A barrier that orders the group's memory accesses, and tells whether all threads passed `true`.
  static TUTTI_DEVICE bool all(bool value) { return value; }
  /// Such a barrier that gives all threads the value of thread 0.
  static TUTTI_DEVICE std::uint64_t share(std::uint64_t value) { return value; }
};

}  // namespace tutti::detail
