#include "lib/communicator/plan.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/names.hpp"
#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {
namespace {

/// The share of the time for which the ring's short hops keep the wires as busy as two-shot does.
constexpr double kRingWireUse = 0.8;
constexpr std::uint64_t kLongestOneShot = 1 << 20;
/// How many tiles, of all peers together, a GPU asks for before they can have come. It covers the latency of a load.
constexpr std::uint32_t kPolledTiles = 128;
/// A block of the norm takes so much at a time.
constexpr std::uint32_t kNormStepBytes = 16 << 10;
/// A lag and two periods.
constexpr std::uint32_t kFewestStepsInLead = 3;

std::uint32_t ceil_div(std::uint64_t a, std::uint64_t b) { return static_cast<std::uint32_t>((a + b - 1) / b); }

/// One for each warp but the header's.
std::uint32_t tiles_for(int threads) { return threads / 32 - 1; }

/// An accumulator's size over an element's.
int widening(DType dtype) { return std::max(4 / static_cast<int>(size_of(dtype)), 1); }

/// The bytes of the rows that a block norms at a time.
std::uint32_t rows_in_step(std::uint64_t row_bytes) {
  const auto row = std::max(static_cast<std::uint32_t>(row_bytes), 1U);
  return std::max(kNormStepBytes / row, 1U) * row;
}

/// As many rows as fit `most_bytes`, unless that would leave a block idle.
std::uint64_t whole_rows(std::uint64_t bytes, std::uint64_t row_bytes, std::uint64_t most_bytes, int blocks) {
  return std::max<std::uint64_t>(std::min<std::uint64_t>(most_bytes / row_bytes, ceil_div(bytes / row_bytes, blocks)),
                                 1) *
         row_bytes;
}

}  // namespace

Planner::Planner(const Options& options, RouteSummary shape, const Costs& costs, int most_blocks, Members members)
    : size_(options.size),
      multicast_tiles_(multicast_tiles(options, members == Members::with_gpus)),
      algorithm_(options.algorithm),
      order_(options.order),
      forced_blocks_(std::min(options.blocks, most_blocks)),
      most_blocks_(forced_blocks_ != 0 ? forced_blocks_ : most_blocks),
      members_(members),
      wave_threshold_(options.wave_threshold),
      summary_(std::move(shape)),
      costs_(costs) {}

Plan Planner::plan(Collective collective, DType dtype, std::uint64_t bytes, std::uint64_t row_bytes) const {
  const auto with = [&](Kernel kernel) { return Plan{kernel, cut(kernel, dtype, blocks_for(kernel, bytes), bytes)}; };
  if (members_ == Members::with_stages && bytes != 0 &&
      (collective == Collective::allreduce || collective == Collective::allreduce_rmsnorm))
    return {Kernel::staged, {}};
  switch (collective) {
    case Collective::allreduce:
      if (algorithm_ == Algorithm::ring || (algorithm_ == Algorithm::automatic && ring_pays(dtype, bytes)))
        return {Kernel::ring, cut_ring(dtype, bytes)};
      [[fallthrough]];
    case Collective::reduce:
    case Collective::broadcast:
      return reduction(kernel_type(collective, dtype), bytes);
    case Collective::allreduce_then:
      return plan_epilogue(kFixedThreads, bytes, row_bytes);
    case Collective::allreduce_rmsnorm:
      return plan_norm(dtype, bytes, row_bytes);
    case Collective::argmax:  // its time goes on reading rows, not on the wire
      return {Kernel::argmax, pace(Kernel::argmax, most_blocks_, bytes,
                                   whole_rows(bytes, kCandidateBytes, kTileDataBytes, most_blocks_))};
    case Collective::reduce_scatter:
      return with(Kernel::reduce_scatter);
    case Collective::alltoall:
      return with(Kernel::alltoall);
    case Collective::allgatherv:
      return with(Kernel::allgatherv);
    default:
      return with(Kernel::allgather);
  }
}

Plan Planner::reduction(DType dtype, std::uint64_t bytes) const {
  const Kernel kernel = reduction_for(bytes);
  return {kernel, cut(kernel, dtype, blocks_for(kernel, bytes), bytes)};
}

Kernel Planner::reduction_for(std::uint64_t bytes) const {
  if (algorithm_ != Algorithm::automatic)
    return algorithm_ == Algorithm::one_shot ? Kernel::one_shot : Kernel::two_shot;
  // Between two ranks it saves no bytes. And a calibration on a busy machine must not waste the wires for good.
  const bool pays = bytes > kLongestOneShot || costs_.two_shot.of(bytes) < costs_.one_shot.of(bytes);
  return size_ > 2 && pays ? Kernel::two_shot : Kernel::one_shot;
}

int Planner::blocks_for(Kernel kernel, std::uint64_t bytes) const {
  // With no peer there is nothing to poll, and every block helps.
  if (forced_blocks_ != 0 || size_ == 1) return most_blocks_;
  const Cost& cost = kernel == Kernel::two_shot || kernel == Kernel::ring ? costs_.two_shot : costs_.one_shot;
  return static_cast<int>(bytes < cost.long_from ? cost.blocks : cost.long_blocks);
}

Chunking Planner::cut(Kernel kernel, DType dtype, int blocks, std::uint64_t bytes) const {
  const std::uint32_t warps = tiles_for(most_threads(table_index(kernel, dtype)));
  const std::uint32_t tiles = std::max(ceil_div(bytes, tile_bytes(kernel)), 1U);
  const std::uint32_t busy = std::min(static_cast<std::uint32_t>(blocks), ceil_div(tiles, warps));
  const std::uint32_t most = std::min(warps, most_tiles_in_step(kernel) / busy);
  const std::uint32_t chunks = ceil_div(tiles, std::uint64_t{busy} * most) * busy;
  return pace(kernel, static_cast<int>(busy), bytes, ceil_div(tiles, chunks) * tile_bytes(kernel));
}

/// A block spends some of its time on its rows, so more of them share the work.
Plan Planner::plan_epilogue(int threads, std::uint64_t bytes, std::uint64_t row_bytes) const {
  row_bytes = std::max<std::uint64_t>(row_bytes, 1);
  const bool row_fits = ceil_div(row_bytes, kTileDataBytes) <= most_tiles_in_step(Kernel::one_shot);
  const Kernel kernel = row_fits ? reduction_for(bytes) : Kernel::two_shot;
  int blocks = std::min(2 * blocks_for(kernel, bytes), most_blocks_);
  // Each chunk is padded to a tile for every rank, so short ones waste the wires.
  if (kernel == Kernel::two_shot)
    blocks = static_cast<int>(std::clamp<std::uint32_t>(ceil_div(bytes, rows_in_step(row_bytes)), 1, blocks));
  const std::uint64_t chunk_bytes = whole_rows(bytes, row_bytes, tiles_for(threads) * tile_bytes(kernel), blocks);
  return {kernel, pace(kernel, blocks, bytes, chunk_bytes)};
}

/// Whole rows pad the streams, and a GPU's block reads no tile while it norms. That pays only while each block norms
/// once. One block, as on the host, has nothing to gain from a wider kernel.
Plan Planner::plan_norm(DType dtype, std::uint64_t bytes, std::uint64_t row_bytes) const {
  const auto [kernel, chunks] = plan_epilogue(kMostThreads, bytes, row_bytes);
  const bool norms_once = chunks.steps == 1 && chunks.chunk_bytes <= rows_in_step(row_bytes);
  if (most_blocks_ > 1 && !norms_once) return reduction(dtype, bytes);
  return {kernel == Kernel::two_shot ? Kernel::norm_two_shot : Kernel::norm_one_shot, chunks};
}

Chunking Planner::cut_rows(std::uint64_t bytes, std::uint64_t row_bytes) {
  constexpr std::uint32_t kWidestGrid = 1024;
  const std::uint32_t chunk_bytes = rows_in_step(row_bytes);
  const std::uint32_t chunks = ceil_div(bytes, chunk_bytes);
  const std::uint32_t blocks = std::min(chunks, kWidestGrid);
  return {.blocks = static_cast<int>(blocks),
          .steps = ceil_div(chunks, blocks),
          .chunks = chunks,
          .chunk_bytes = chunk_bytes,
          .last_bytes = static_cast<std::uint32_t>(bytes - std::uint64_t{chunks - 1} * chunk_bytes)};
}

Chunking Planner::pace(Kernel kernel, int blocks, std::uint64_t bytes, std::uint64_t chunk_bytes) const {
  Chunking cut{.chunks = std::max(ceil_div(bytes, chunk_bytes), 1U),
               .chunk_bytes = static_cast<std::uint32_t>(chunk_bytes)};
  cut.last_bytes = static_cast<std::uint32_t>(bytes - (cut.chunks - 1) * chunk_bytes);
  cut.chunk_tiles = ceil_div(chunk_bytes, tile_bytes(kernel));
  cut.last_tiles = ceil_div(cut.last_bytes, tile_bytes(kernel));
  cut.tiles = (cut.chunks - 1) * cut.chunk_tiles + cut.last_tiles;
  cut.blocks = std::min(blocks, static_cast<int>(std::min(cut.chunks, most_tiles_in_step(kernel) / cut.chunk_tiles)));
  cut.steps = ceil_div(cut.chunks, cut.blocks);
  const std::uint32_t steps_in_lead = lead(kernel) / (cut.blocks * cut.chunk_tiles);
  // A thread meets itself for free. That spares the proxy its scan, and leaves most of the lead to the lag.
  cut.period = members_ == Members::with_gpus ? steps_in_lead / kFewestStepsInLead : 1;
  cut.lag = std::min(steps_in_lead - 2 * cut.period, cut.steps);
  const std::uint32_t horizon = std::max(kPolledTiles / std::max(size_ - 1, 1), kPieceTiles);
  cut.horizon = size_ > 1 && cut.tiles > horizon ? horizon : 0;
  cut.marks = wave_threshold_ != 0 && bytes >= wave_threshold_ ? kBulk : 0;
  return cut;
}

/// Its lag is the length of a round.
Chunking Planner::cut_ring(DType dtype, std::uint64_t bytes) const {
  const std::uint32_t round = ring_round_tiles(dtype);
  // It polls two peers where two-shot polls all.
  const auto fitting = static_cast<int>(round / tiles_for(kFixedThreads));
  Chunking chunks =
      cut(Kernel::ring, dtype, std::min({2 * blocks_for(Kernel::ring, bytes), most_blocks_, fitting}), bytes);
  chunks.lag = std::min(round / (chunks.blocks * chunks.chunk_tiles), chunks.steps);
  return chunks;
}

bool Planner::ring_pays(DType dtype, std::uint64_t bytes) const {
  if (order_ != Order::any || !summary_.is_ring) return false;
  // What each puts on a rank's wires, in nths of the input. Both end with n - 1, and the ring's two chains each start
  // with plain input.
  const int peers = size_ - 1;
  const int further_hops = size_ / 2 - 1;
  const double two_shot = 2 * peers + summary_.relayed_streams;
  const double ring = peers + 2 + 2 * further_hops * widening(dtype);
  if (ring > kRingWireUse * two_shot) return false;
  // It takes its further hops in every round.
  const std::uint64_t round_bytes = std::min(bytes, ring_round_tiles(dtype) * tile_bytes(Kernel::ring));
  return (1 - ring / two_shot) * static_cast<double>(round_bytes * costs_.two_shot.byte) >=
         static_cast<double>(further_hops * costs_.one_shot.latency);
}

std::uint64_t Planner::tile_bytes(Kernel kernel) const {
  return std::uint64_t{kTileDataBytes} * (kernel == Kernel::two_shot || kernel == Kernel::ring ? size_ : 1);
}

std::uint32_t Planner::lead(Kernel kernel) const {
  const bool only_multicasts =
      kernel == Kernel::one_shot || kernel == Kernel::allgather || kernel == Kernel::allgatherv;
  return lead_of(only_multicasts ? multicast_tiles_ : ring_tiles(size_)) - 1;
}

std::uint32_t Planner::most_tiles_in_step(Kernel kernel) const { return lead(kernel) / kFewestStepsInLead; }

/// Two hops must fit the neighbours' lead.
std::uint32_t Planner::ring_round_tiles(DType dtype) const {
  return std::min(lead(Kernel::ring), lead_of(kNeighbourTiles) / 2 / widening(dtype));
}

}  // namespace tutti::detail
