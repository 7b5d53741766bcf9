// What users' kernels tell the proxy.
#pragma once

#include <cstdint>

namespace tutti::detail {

/// A put, a get or a signal, in the queue of a connection. A get travels on to the peer's proxy as it is.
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

/// What a kernel is waiting for, in one word.
struct Awaited {
  enum class Kind : std::uint8_t { nothing, signal, counter, barrier, queue };

  Kind kind;
  std::uint8_t peer;  // of a barrier or a queue
  std::uint16_t context, index;
  std::uint16_t tenths;  // of a second so far, for as long as they fit
};

/// Why a kernel fails the communicator.
struct Complaint {
  enum class Kind : std::uint64_t {
    none,
    context,
    peer,
    signal,
    counter,
    barrier,
    bits,
    reach,
    window,
    range,
    timeout
  };

  std::uint64_t kind;  // stored last
  std::uint64_t values[3];
};

}  // namespace tutti::detail
