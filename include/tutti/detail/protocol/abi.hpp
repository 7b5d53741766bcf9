// The guard against kernels that were compiled with the headers of another release.
#pragma once

#include <cstdint>

namespace tutti::detail {

/// It rises when anything changes that users' kernels share with the library: a view, a layout, a command or a report.
inline constexpr std::uint64_t kDeviceAbi = 3;

/// Leads whatever the library and a user's kernel hand each other. It never changes, so any two releases can read it.
struct AbiStamp {
  /// The library adds this to the fault word once it has failed the communicator.
  static constexpr std::uint64_t kHeard = std::uint64_t{1} << 63;

  std::uint64_t version = kDeviceAbi;
  std::uint64_t* fault = nullptr;  // where a kernel of another version stores its own
};

}  // namespace tutti::detail
