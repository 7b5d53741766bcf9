#include "lib/plan.hpp"

#include <algorithm>
#include <bit>

#include "tutti/platform/pack.hpp"

namespace tutti::detail {
namespace {

/// Two-shot pays for a second hop with the bytes that it keeps off the wire. About this many pass in one hop's time.
constexpr std::uint64_t kBytesInAHop = 96 << 10;
/// Each further block costs a put to every peer, and is worth it for this many bytes a put: what a block reads of host
/// memory in one round trip.
constexpr std::uint64_t kBytesAPut = 16 << 10;

std::uint64_t ceil_div(std::uint64_t a, std::uint64_t b) { return (a + b - 1) / b; }

}  // namespace

Plan Planner::plan(Collective collective, std::uint64_t bytes) const {
  const auto size = static_cast<std::uint64_t>(size_);
  const std::uint64_t peers = std::max<std::uint64_t>(size - 1, 1);
  const std::uint64_t saved = bytes * (size - 1) - 2 * bytes * (size - 1) / size;
  const bool two_shot = algorithm_ == Algorithm::automatic ? saved >= kBytesInAHop : algorithm_ == Algorithm::two_shot;
  Kernel kernel = two_shot ? Kernel::two_shot : Kernel::one_shot;
  if (collective == Collective::allgather) kernel = Kernel::allgather;

  // A power of two, so that contexts spread evenly over two or four paths.
  bytes = std::max<std::uint64_t>(bytes, 1);
  const std::uint64_t blocks =
      blocks_ != 0 ? blocks_ : std::min<std::uint64_t>(std::bit_ceil(ceil_div(bytes, kBytesAPut * peers)), kContexts);
  // Equal chunks in as few rounds as the slots allow. In two-shot, a slot holds only one rank's piece.
  const std::uint64_t longest = kPayloadBytes * (kernel == Kernel::two_shot ? size : 1);
  const std::uint64_t rounds = ceil_div(bytes, blocks * longest);
  const auto chunk = round_up<std::uint64_t>(ceil_div(bytes, rounds * blocks), kLineBytes);
  return {kernel, {static_cast<int>(std::min(blocks, ceil_div(bytes, chunk))), static_cast<std::uint32_t>(chunk)}};
}

}  // namespace tutti::detail
