#include "lib/communicator/plan.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "lib/base/names.hpp"
#include "tutti/detail/collective/norm_steps.hpp"
#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail {
namespace {

/// Calls of a decode step leave the rest of the GPU to the engine.
constexpr std::uint64_t kLongestSmallCall = 256 << 10;
constexpr int kMostSmallBlocks = 4;
/// The share of the time for which the ring's short steps keep the wires as busy as two-shot does.
constexpr double kRingWireUse = 0.8;

std::uint64_t ceil_div(std::uint64_t a, std::uint64_t b) { return (a + b - 1) / b; }

/// The same to all peers, and not one to each.
bool sends_one_payload(Kernel kernel) {
  return kernel == Kernel::one_shot || kernel == Kernel::allgather || kernel == Kernel::allgatherv;
}

/// An accumulator's size over an element's.
int widening(DType dtype) { return std::max(4 / static_cast<int>(size_of(dtype)), 1); }

/// A tabled size: 160, 192, 224, 256, 320, 384 and so on.
std::uint64_t size_at(std::size_t index) { return std::uint64_t{5 + index % 4} << (index / 4 + 5); }

/// Of the first that is at least `bytes`.
std::size_t index_of(std::uint64_t bytes) {
  const std::uint64_t below = std::max<std::uint64_t>(bytes, kLineBytes + 1) - 1;
  const std::size_t octave = std::bit_width(below) - 8;
  return 4 * octave + (below >> (octave + 5)) - 4;
}

}  // namespace

Planner::Planner(const Options& options, RouteSummary shape, const Costs& costs, bool has_gpus)
    : size_(options.size),
      algorithm_(options.algorithm),
      blocks_(options.blocks),
      order_(options.order),
      has_gpus_(has_gpus),
      summary_(std::move(shape)),
      costs_(costs) {
  std::vector<Kernel> kernels;
  if (algorithm_ == Algorithm::one_shot || algorithm_ == Algorithm::automatic) kernels.push_back(Kernel::one_shot);
  // Between two ranks it saves no bytes.
  if (algorithm_ == Algorithm::automatic ? size_ > 2 : kernels.empty()) kernels.push_back(Kernel::two_shot);
  for (std::size_t index = 0; index < kSizes; ++index) {
    reductions_[index] = cheapest(kernels, size_at(index));
    gathers_[index] = cheapest(std::array{Kernel::allgather}, size_at(index));
    scatters_[index] = cheapest(std::array{Kernel::alltoall}, size_at(index));
  }
}

Plan Planner::plan(Collective collective, DType dtype, std::uint64_t bytes, std::uint64_t row_bytes) const {
  if (bytes == 0) row_bytes = kLineBytes;
  // Its time goes on reading rows, not on the wire.
  if (collective == Collective::argmax)
    return {Kernel::argmax,
            chunking(Kernel::allgather, dtype, blocks_ != 0 ? blocks_ : kContexts, bytes, kCandidateBytes)};
  const auto [kernel, blocks] = choose(collective, dtype, bytes);
  if (collective == Collective::allreduce_rmsnorm)
    return {kernel == Kernel::two_shot ? Kernel::norm_two_shot : Kernel::norm_one_shot,
            cut_norm(kernel, dtype, blocks, bytes, row_bytes)};
  return {kernel, chunking(kernel, dtype, blocks, bytes, has_epilogue(collective) ? row_bytes : kLineBytes)};
}

/// The all-reduce's `blocks`, but for two things that its costs leave out. A GPU's block waits for the slots again if
/// it has more rows than it can ask for at once. And whole rows may leave some path a chunk more than the others.
Chunking Planner::cut_norm(Kernel kernel, DType dtype, int blocks, std::uint64_t bytes, std::uint64_t row_bytes) const {
  const auto among = [&](int count) { return chunking(kernel, dtype, count, bytes, row_bytes); };
  const int terms = kernel == Kernel::two_shot ? 1 : size_;
  Chunking chunks = among(blocks);
  if (blocks_ != 0 || !has_gpus_ || terms > kMostNormTerms) return chunks;
  const auto waits_once = [&](Chunking each) {
    return std::cmp_less_equal(norm_steps(each.chunk_bytes / row_bytes, row_bytes), norm_steps_in_flight(terms));
  };
  while (blocks < most_blocks(bytes) && !waits_once(chunks)) blocks *= 2, chunks = among(blocks);
  if (blocks == 1 || chunks.contexts % summary_.most_paths == 0) return chunks;

  const Chunking halved = among(blocks / 2);
  const bool is_even = halved.contexts % summary_.most_paths == 0 && bytes % halved.chunk_bytes == 0;
  return is_even && waits_once(halved) ? halved : chunks;
}

Planner::Choice Planner::choose(Collective collective, DType dtype, std::uint64_t bytes) const {
  const std::size_t index = std::min(index_of(bytes), kSizes - 1);
  switch (collective) {
    case Collective::allreduce:
      // The ring's many short steps overlap only between contexts.
      if (algorithm_ == Algorithm::ring || (algorithm_ == Algorithm::automatic && ring_pays(dtype, bytes)))
        return {Kernel::ring, static_cast<std::uint8_t>(most_blocks(bytes))};
      [[fallthrough]];
    case Collective::allreduce_rmsnorm:
    case Collective::allreduce_then:
      return reductions_[index];
    case Collective::reduce_scatter:
    case Collective::reduce:
      return {Kernel::reduce_scatter, scatters_[index].blocks};
    case Collective::alltoall:
      return scatters_[index];
    case Collective::allgatherv:
    case Collective::broadcast:
      return {Kernel::allgatherv, gathers_[index].blocks};
    default:
      return gathers_[index];
  }
}

int Planner::most_blocks(std::uint64_t bytes) const {
  if (blocks_ != 0) return blocks_;
  return bytes > kLongestSmallCall ? kContexts : kMostSmallBlocks;
}

Planner::Choice Planner::cheapest(std::span<const Kernel> kernels, std::uint64_t bytes) const {
  const int most = most_blocks(bytes);
  // A calibration on a busy machine must not leave a wire idle for good.
  const int fewest = blocks_ != 0 || (bytes > kLongestSmallCall && summary_.is_striped()) ? most : 1;
  Choice best{};
  std::uint64_t least_cost = UINT64_MAX;
  for (const Kernel kernel : kernels) {
    // Powers of two, so that contexts spread evenly over two or four paths. In a tie, more overlap better.
    for (int blocks = most; blocks >= fewest; blocks /= 2)
      if (const std::uint64_t time = cost(kernel, blocks, bytes); time < least_cost)
        least_cost = time, best = {kernel, static_cast<std::uint8_t>(blocks)};
  }
  return best;
}

/// The longer of two times: for the last context to take its exchanges in turn, and for all to pass the slowest stage.
std::uint64_t Planner::cost(Kernel kernel, int blocks, std::uint64_t bytes) const {
  const auto [contexts, chunk] = chunking(kernel, DType::u8, blocks, bytes);
  const std::uint64_t hops = kernel == Kernel::two_shot ? 2 : 1;
  std::uint64_t sent = kernel == Kernel::two_shot ? ceil_div(chunk, size_) : chunk;  // to each peer, in each exchange
  if (!sends_one_payload(kernel))
    sent += static_cast<std::uint64_t>(summary_.relayed_payloads * static_cast<double>(sent)) / std::max(size_ - 1, 1) /
            hops;
  const std::uint64_t chunks = ceil_div(bytes, chunk);
  const std::uint64_t alone = costs_.latency + sent * costs_.single_context_byte;
  const std::uint64_t behind_another = costs_.put + sent * costs_.byte;
  const std::uint64_t in_turn = ceil_div(chunks, contexts) * hops * alone + (contexts - 1) * behind_another;
  return contexts == 1 ? in_turn : std::max(in_turn, alone + (chunks * hops - 1) * behind_another);
}

bool Planner::ring_pays(DType dtype, std::uint64_t bytes) const {
  if (order_ != Order::any || !summary_.is_ring) return false;
  // What each puts on a rank's wires, in slices. Both end with n - 1, and the ring's chains each start with plain
  // input.
  const int peers = size_ - 1;
  const double two_shot = 2 * peers + summary_.relayed_payloads;
  const double ring = peers + 2 + (peers - 2) * widening(dtype);
  if (ring > kRingWireUse * two_shot) return false;
  // It takes its further steps in every round, and each waits for a signal from half-way round.
  const std::uint64_t slice = std::min(bytes, kContexts * longest_chunk(Kernel::ring, dtype)) / size_;
  const auto saved = static_cast<std::uint64_t>((two_shot - ring) * static_cast<double>(slice));
  return saved / peers * costs_.byte >= (size_ / 2 - 1) * costs_.latency;
}

std::uint64_t Planner::longest_chunk(Kernel kernel, DType dtype) const {
  if (sends_one_payload(kernel)) return kPayloadBytes;
  // Off a true ring, the way to one neighbour may lead through the other.
  const int slices_a_slot = kernel == Kernel::ring
                                ? widening(dtype) * (summary_.is_ring ? 1 : std::min(summary_.widest_subtree, 2))
                                : summary_.widest_subtree;
  const int slices_a_chunk = kernel == Kernel::two_shot || kernel == Kernel::ring ? size_ : 1;
  return std::uint64_t{kPayloadBytes} / kLineBytes / slices_a_slot * kLineBytes * slices_a_chunk;
}

/// Equal chunks, in as few rounds as the slots allow.
Chunking Planner::chunking(Kernel kernel, DType dtype, int blocks, std::uint64_t bytes, std::uint64_t granule) const {
  if (bytes <= granule) return {1, static_cast<std::uint32_t>(granule)};
  const std::uint64_t rounds = ceil_div(bytes, longest_chunk(kernel, dtype) / granule * granule * blocks);
  const std::uint64_t chunk = round_up(ceil_div(bytes, rounds * blocks), granule);
  return {static_cast<int>(std::min<std::uint64_t>(blocks, ceil_div(bytes, chunk))), static_cast<std::uint32_t>(chunk)};
}

}  // namespace tutti::detail
