#include "lib/arguments.hpp"

namespace tutti::detail {
namespace {

/// What one rank's buffers hold, in bytes.
struct Layout {
  std::uint64_t in, out;
  std::uint64_t inset;        // in place: how far into the longer buffer the shorter one lies
  std::string_view in_place;  // that, as the user would write it; empty if the call cannot be in place
};

void require_valid(const Signature& call, int size) {
  checked_enum<DType>("dtype", static_cast<int>(call.dtype));
  checked_enum<Op>("op", static_cast<int>(call.op));
  if (call.root < 0 || call.root >= size) fail("root is {}; expected a rank from 0 to {}", call.root, size - 1);
  if (call.collective == Collective::allgatherv && std::cmp_not_equal(call.counts.size(), size))
    fail("allgatherv got {} counts; expected {}, one a rank", call.counts.size(), size);
}

std::uint64_t longest_bytes(const Signature& call) {
  std::uint64_t bytes = call.counts.empty() ? call.width : std::ranges::max(call.counts);
  if (__builtin_mul_overflow(bytes, call.rows, &bytes) || __builtin_mul_overflow(bytes, size_of(call.dtype), &bytes) ||
      bytes > kMaxCallBytes || call.rows > kMaxCallBytes)
    fail("{} overflows the byte count; expected less than 2^40 bytes a rank", describe(call));
  return bytes;
}

/// Also fills in the parts, for kernels that take them.
Layout lay_out(const Signature& signature, Call& call, int rank, int size) {
  const std::uint64_t bytes = call.bytes;
  const Collective collective = signature.collective;
  if (collective == Collective::allreduce) return {bytes, bytes, 0, "in == out"};
  // With several rows, this rank's part of the output is not one stretch.
  if (collective == Collective::allgather || !has_users_data(collective))
    return {bytes, size * bytes, rank * bytes, signature.rows == 1 || size == 1 ? "in == out + rank * count" : ""};

  const std::span starts{call.parts.starts};
  for (int each = 0; each < size; ++each) {
    const std::uint64_t part = signature.counts.empty() ? bytes : signature.counts[each] * size_of(signature.dtype);
    starts[each + 1] = starts[each] + (has_root(collective) && each != signature.root ? 0 : part);
  }
  const std::uint64_t own = starts[rank + 1] - starts[rank];
  const std::uint64_t all = starts[size];
  switch (collective) {
    case Collective::allgatherv:
      return {own, all, starts[rank], "in == out + the counts of lower ranks"};
    case Collective::reduce_scatter:
      return {all, own, starts[rank], "out == in + rank * count"};
    case Collective::reduce:
      return {all, own, 0, "in == out"};
    case Collective::broadcast:
      return {own, all, 0, "in == out"};
    default:
      return {all, all, 0, "in == out"};
  }
}

void require_buffers(const Signature& call, const Layout& layout, const void* in, const void* out) {
  if (layout.in != 0 && !in) fail("{} got a null `in`; expected a buffer", describe(call));
  if (layout.out != 0 && !out) fail("{} got a null `out`; expected a buffer", describe(call));
  const auto first_in = reinterpret_cast<std::uintptr_t>(in);
  const auto first_out = reinterpret_cast<std::uintptr_t>(out);
  if (std::max(first_in, first_out) >= std::min(first_in + layout.in, first_out + layout.out)) return;
  const std::uint64_t inset = layout.in < layout.out ? first_in - first_out : first_out - first_in;
  if (layout.in_place.empty() || inset != layout.inset)
    fail("{} got `in` at {} and `out` at {}, which overlap; expected separate buffers{}{}", describe(call), in, out,
         layout.in_place.empty() ? "" : ", or ", layout.in_place);
}

}  // namespace

Call checked_call(const Signature& signature, const void* in, void* out, int rank, int size) {
  require_valid(signature, size);
  Call call{.in = nullptr,
            .out = nullptr,
            .bytes = longest_bytes(signature),
            .row_bytes = signature.width * size_of(signature.dtype),
            .header = signature.encode(),
            .cut = {},
            .op = signature.op};
  const Layout layout = lay_out(signature, call, rank, size);
  require_buffers(signature, layout, in, out);
  if (layout.in != 0) call.in = static_cast<const std::byte*>(in);
  if (layout.out != 0) call.out = static_cast<std::byte*>(out);
  return call;
}

}  // namespace tutti::detail
