#include "lib/communicator/arguments.hpp"

#include <bit>
#include <cmath>

#include "kernels/table.hpp"

namespace tutti::detail {
namespace {

/// What one rank's buffers hold, in bytes.
struct Layout {
  std::uint64_t in, out;
  std::uint64_t inset;        // in place: how far into the longer buffer the shorter one lies
  std::string_view in_place;  // that, as the user would write it; empty if the call cannot be in place
};

/// Its kernel counts a row's bytes in 32 bits.
constexpr std::uint64_t kWidestArgmax = 1 << 28;
/// Each is compared with every other.
constexpr std::size_t kLargestGroup = 4096;

bool overlap(const void* a, std::uint64_t a_bytes, const void* b, std::uint64_t b_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(a);
  const auto second = reinterpret_cast<std::uintptr_t>(b);
  return std::max(first, second) < std::min(first + a_bytes, second + b_bytes);
}

void require_valid(const Signature& call, int size) {
  checked_enum<DType>("dtype", static_cast<int>(call.dtype));
  checked_enum<Op>("op", static_cast<int>(call.op));
  if (call.root < 0 || call.root >= size)
    fail("{} is {}; expected a rank from 0 to {}", has_peer(call.collective) ? "peer" : "root", call.root, size - 1);
  if ((call.collective == Collective::allreduce_rmsnorm || call.collective == Collective::argmax) &&
      !is_activation(call.dtype))
    fail("{} got {}; expected f16, bf16 or f32", name_of(call.collective), name_of(call.dtype));
  const std::uint64_t widest = has_epilogue(call.collective) ? kLongestRowBytes / size_of(call.dtype) : kWidestArgmax;
  if ((has_epilogue(call.collective) || call.collective == Collective::argmax) && call.width > widest)
    fail("{} got rows of {} {}; expected at most {}", name_of(call.collective), call.width, name_of(call.dtype),
         widest);
  if (call.collective == Collective::argmax && call.rows > kMaxCallBytes / kCandidateBytes)
    fail("argmax got {} rows; expected less than 2^36", call.rows);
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

/// Also fills in what kernels take beyond the usual.
Layout lay_out(const Signature& signature, Call& call, int rank, int size) {
  const std::uint64_t bytes = call.bytes;
  const Collective collective = signature.collective;
  if (collective == Collective::allreduce || has_epilogue(collective)) return {bytes, bytes, 0, "in == out"};
  if (collective == Collective::argmax) {
    call.bytes = signature.rows * kCandidateBytes;
    return {bytes, signature.rows * sizeof(std::int64_t), 0, ""};
  }
  // With several rows, this rank's part of the output is not one extent.
  if (collective == Collective::allgather || !has_users_data(collective))
    return {bytes, size * bytes, rank * bytes, signature.rows == 1 || size == 1 ? "in == out + rank * count" : ""};

  const std::span starts{call.starts};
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
  if (!overlap(in, layout.in, out, layout.out)) return;
  const auto first_in = reinterpret_cast<std::uintptr_t>(in);
  const auto first_out = reinterpret_cast<std::uintptr_t>(out);
  const std::uint64_t inset = layout.in < layout.out ? first_in - first_out : first_out - first_in;
  if (layout.in_place.empty() || inset != layout.inset)
    fail("{} got `in` at {} and `out` at {}, which overlap; expected separate buffers{}{}", describe(call), in, out,
         layout.in_place.empty() ? "" : ", or ", layout.in_place);
}

Signature signature_of(const Transfer& transfer) {
  return {transfer.incoming ? Collective::recv : Collective::send,
          transfer.dtype,
          Op::sum,
          1,
          transfer.count,
          transfer.peer};
}

}  // namespace

Call checked_call(const Signature& signature, const void* in, void* out, int rank, int size) {
  require_valid(signature, size);
  Call call{.in = nullptr,
            .out = nullptr,
            .bytes = longest_bytes(signature),
            .row_bytes = signature.width * size_of(signature.dtype),
            .header = signature.encode(),
            .chunking = {},
            .op = signature.op,
            .root = signature.root};
  const Layout layout = lay_out(signature, call, rank, size);
  require_buffers(signature, layout, in, out);
  if (layout.in != 0) call.in = static_cast<const std::byte*>(in);
  if (layout.out != 0) call.out = static_cast<std::byte*>(out), call.out_bytes = layout.out;
  return call;
}

NormCall checked_norm(Signature signature, const void* in, void* out, void* residual, const void* weight, RmsNorm norm,
                      int size) {
  signature.norm_hash = mix(mix(0, std::bit_cast<std::uint32_t>(std::abs(norm.eps))), norm.unit_offset) >> 32;
  Call call = checked_call(signature, in, out, 0, size);
  if (!(norm.eps >= 0)) fail("eps is {}; expected a number that is not negative", norm.eps);
  if (call.bytes == 0) return {call, nullptr, norm.eps, norm.unit_offset};
  if (!residual || !weight)
    fail("{} got a null `{}`; expected a buffer", describe(signature), weight ? "residual" : "weight");
  const auto require_apart = [&](const void* written, const void* other, std::uint64_t bytes, std::string_view names) {
    if (overlap(written, call.bytes, other, bytes))
      fail("{} got {} that overlap; expected separate buffers", describe(signature), names);
  };
  require_apart(residual, in, call.bytes, "`residual` and `in`");
  require_apart(residual, out, call.bytes, "`residual` and `out`");
  require_apart(residual, weight, call.row_bytes, "`residual` and `weight`");
  require_apart(out, weight, call.row_bytes, "`out` and `weight`");
  call.residual = static_cast<std::byte*>(residual);
  return {call, static_cast<const std::byte*>(weight), norm.eps, norm.unit_offset};
}

Message checked_message(const Transfer& transfer, int size) {
  const Signature signature = signature_of(transfer);
  require_valid(signature, size);
  const std::uint64_t bytes = longest_bytes(signature);
  if (bytes != 0 && !transfer.data) fail("{} got a null buffer", describe(signature));
  return {bytes != 0 ? static_cast<std::byte*>(transfer.data) : nullptr, bytes, transfer.dtype};
}

void require_separate(std::span<const Transfer> group, int size) {
  if (group.size() > kLargestGroup) fail("a group has {} transfers; expected at most {}", group.size(), kLargestGroup);
  for (const Transfer& later : group) {
    const std::uint64_t bytes = checked_message(later, size).bytes;
    for (const Transfer& earlier : std::span{group.data(), &later})
      if ((earlier.incoming || later.incoming) &&
          overlap(earlier.data, earlier.count * size_of(earlier.dtype), later.data, bytes))
        fail("{} and {} overlap; expected each recv of a group to have a buffer of its own",
             describe(signature_of(earlier)), describe(signature_of(later)));
  }
}

}  // namespace tutti::detail
