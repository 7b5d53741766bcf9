// What a failed call leaves in its output: all bits set, which is a NaN of every floating-point type and no index.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail {

template <class P>
TUTTI_DEVICE void poison(std::byte* buffer, std::uint64_t bytes) {
  if constexpr (P::kOnHost) {
    if (bytes != 0) __builtin_memset(buffer, 0xff, bytes);
  } else {
    constexpr Pack<std::uint32_t, 4> kOnes{{~0U, ~0U, ~0U, ~0U}};
    TUTTI_ROLLED
    for (std::uint64_t at = P::thread() * sizeof kOnes; at < bytes; at += P::threads() * sizeof kOnes)
      P::store_buffer(buffer + at, kOnes, static_cast<std::uint32_t>(least<std::uint64_t>(sizeof kOnes, bytes - at)));
  }
}

}  // namespace tutti::detail
