// What kernels ask of the proxy.
#pragma once

#include <cstdint>

#include "tutti/detail/protocol/limits.hpp"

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

/// Who gets what in an exchange. It travels with the data, for relays to read.
struct PayloadSizes {
  std::uint16_t lines[kMaxRanks];  // of each peer's payload
  std::uint32_t shared;            // whether all get the sender's own send slot, rather than one each
};

/// A collective's exchange: put a header line and a payload to every peer that is not mapped, then signal `sequence` on
/// this context.
struct alignas(64) SlotCommand {
  std::uint64_t sequence;  // stored last: it also says that the rest is ready
  std::uint64_t call_bytes;
  PayloadSizes sizes;
};

static_assert(sizeof(Command) == 64 && sizeof(SlotCommand) == 64);

}  // namespace tutti::detail
