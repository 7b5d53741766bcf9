#pragma once

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/communicator/signature.hpp"
#include "tutti/communicator.hpp"
#include "tutti/detail/protocol/call.hpp"

namespace tutti::detail {

/// Throws Error unless `value` is an enumerator's. It is checked before it is narrowed, or 256 would pass for 0.
template <class Enum>
Enum checked_enum(std::string_view name, int value) {
  if (static_cast<std::size_t>(value) >= names(Enum{}).size())
    fail("{} is {}; expected {}", name, value, one_of<Enum>());
  return static_cast<Enum>(value);
}

/// The call as its kernel will see it, but for its cut. Throws Error if rank `rank` of `size` must refuse it.
Call checked_call(const Signature& signature, const void* in, void* out, int rank, int size);
NormCall checked_norm(Signature signature, const void* in, void* out, void* residual, const void* weight, RmsNorm norm,
                      int size);
Message checked_message(const Transfer& transfer, int size);
/// Throws Error if a recv would write where another of the group reads or writes.
void require_separate(std::span<const Transfer> group, int size);

}  // namespace tutti::detail
