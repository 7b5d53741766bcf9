#pragma once

#include <cstddef>

namespace tutti::bench {

inline constexpr int kDevicesANode = 2;
inline constexpr std::size_t kLargestBytes = 64 << 20;

}  // namespace tutti::bench
