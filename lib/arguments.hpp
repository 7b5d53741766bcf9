#pragma once

#include <cstdint>

#include "tutti/collective/call.hpp"

namespace tutti::detail {

/// Returns the size of the call's input in bytes, or throws Error if rank `rank` of `size` must refuse the call.
std::uint64_t checked_bytes(const Signature& call, const void* in, const void* out, int rank, int size);

}  // namespace tutti::detail
