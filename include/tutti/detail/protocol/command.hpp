// What users' kernels ask of the proxy.
#pragma once

#include <cstdint>

namespace tutti::detail {

/// A put, a get or a signal of a user's kernel, in the queue of a path. A get travels on to the peer's proxy as it is.
struct Command {
  enum class Kind : std::uint32_t { put, put_value, get, signal };
  static constexpr std::uint32_t kNoLine = ~0U;

  std::uint64_t number = 0;  // counts from 1, and is stored last: it also says that the rest is ready
  std::uint64_t value = 0;
  std::uint64_t amount = 0;  // to add to the signal
  Kind kind = Kind::put;
  std::uint32_t source = 0, target = 0, bytes = 0;  // in the inbound parts
  std::uint32_t signal = kNoLine, counter = kNoLine;
  std::uint8_t source_on_device = 0, target_on_device = 0;
  std::uint8_t unused[14] = {};  // a cache line each
};

static_assert(sizeof(Command) == 64);

}  // namespace tutti::detail
