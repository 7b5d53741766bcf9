#pragma once

#include "lib/signature.hpp"
#include "tutti/collective/call.hpp"

namespace tutti::detail {

/// The call as its kernel will see it, but for its cut. Throws Error if rank `rank` of `size` must refuse it.
Call checked_call(const Signature& signature, const void* in, void* out, int rank, int size);

}  // namespace tutti::detail
