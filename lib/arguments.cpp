#include "lib/arguments.hpp"

#include "lib/names.hpp"
#include "lib/system/error.hpp"

namespace tutti::detail {

std::uint64_t checked_bytes(const Signature& call, const void* in, const void* out, int rank, int size) {
  if (!is_named(call.dtype)) fail("dtype is {}; expected {}", name_of(call.dtype), one_of<DType>());
  if (!is_named(call.op)) fail("op is {}; expected {}", name_of(call.op), one_of<Op>());

  std::uint64_t bytes = 0;
  if (__builtin_mul_overflow(call.rows, call.width, &bytes) ||
      __builtin_mul_overflow(bytes, size_of(call.dtype), &bytes) || bytes > kMaxCallBytes || call.rows > kMaxCallBytes)
    fail("{} overflows the byte count; expected less than 2^40 bytes a rank", describe(call));
  if (bytes == 0) return 0;
  if (!in || !out) fail("{} got a null `{}`; expected a buffer", describe(call), in ? "out" : "in");

  const bool gathers = call.collective == Collective::allgather;
  const auto first_in = reinterpret_cast<std::uintptr_t>(in);
  const auto first_out = reinterpret_cast<std::uintptr_t>(out);
  const bool overlap = first_in < first_out + bytes * (gathers ? size : 1) && first_out < first_in + bytes;
  // With several rows, this rank's part of the output is not one stretch.
  const bool can_be_in_place = call.rows == 1 || size == 1;
  const bool is_in_place = can_be_in_place && first_in == first_out + (gathers ? rank * bytes : 0);
  if (overlap && !is_in_place) {
    const char* in_place = gathers ? ", or in == out + rank * count" : ", or in == out";
    fail("{} got `in` at {} and `out` at {}, which overlap; expected separate buffers{}", describe(call), in, out,
         can_be_in_place ? in_place : "");
  }
  return bytes;
}

}  // namespace tutti::detail
