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

std::uint32_t ceil_div(std::uint64_t a, std::uint64_t b) { return static_cast<std::uint32_t>((a + b - 1) / b); }

/// How many lags a rank's writing is ahead of the tiles that answer it. A root hears of its own only after both hops.
std::uint32_t lags_in_lead(Kernel kernel) { return kernel == Kernel::broadcast_two_shot ? 2 : 1; }
/// Those, and two periods.
std::uint32_t fewest_steps_in_lead(Kernel kernel) { return 3 * lags_in_lead(kernel); }

bool has_two_hops(Kernel kernel) {
  return kernel == Kernel::two_shot || kernel == Kernel::ring || kernel == Kernel::broadcast_two_shot;
}

/// One for each warp but the header's.
std::uint32_t tiles_for(int threads) { return threads / 32 - 1; }

/// An accumulator's size over an element's.
int widening(DType dtype) { return std::max(4 / static_cast<int>(size_of(dtype)), 1); }

/// The bytes of the rows that a block norms at a time.
std::uint32_t bytes_in_norm_step(std::uint64_t row_bytes) {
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
      multicast_tiles_(multicast_tiles(options, members == Members::with_gpus, shape.most_relayed)),
      algorithm_(options.algorithm),
      order_(options.order),
      forced_blocks_(std::min(options.blocks, most_blocks)),
      most_blocks_(forced_blocks_ != 0 ? forced_blocks_ : most_blocks),
      members_(members),
      wave_threshold_(options.wave_threshold),
      summary_(std::move(shape)),
      costs_(costs) {
  if (options.packing == Packing::on) costs_.one_shot.packed = costs_.two_shot.packed = {1, 1};
}

Plan Planner::plan(Collective collective, DType dtype, std::uint64_t bytes, std::uint64_t row_bytes) const {
  if (members_ == Members::with_stages && bytes != 0 &&
      (collective == Collective::allreduce || collective == Collective::allreduce_rmsnorm))
    return {{Kernel::staged}, {}};
  switch (collective) {
    case Collective::allreduce:
      if (algorithm_ == Algorithm::ring || (algorithm_ == Algorithm::automatic && ring_pays(dtype, bytes)))
        return {{Kernel::ring}, cut_ring(dtype, bytes)};
      [[fallthrough]];
    case Collective::reduce:
      return with(reduction_for(bytes), dtype, bytes);
    case Collective::broadcast:
      return with(size_ > 2 && reduction_for(bytes) == Kernel::two_shot ? Kernel::broadcast_two_shot
                                                                        : Kernel::broadcast_one_shot,
                  dtype, bytes);
    case Collective::allreduce_then:
      return plan_epilogue(kFixedThreads, bytes, row_bytes);
    case Collective::allreduce_rmsnorm:
      return plan_norm(dtype, bytes, row_bytes);
    case Collective::argmax:  // its time goes on reading rows, not on the wire
      return {{Kernel::argmax},
              pace({Kernel::argmax}, most_blocks_, bytes,
                   whole_rows(bytes, kCandidateBytes, kTileDataBytes, most_blocks_))};
    case Collective::reduce_scatter:
      return with(Kernel::reduce_scatter, dtype, bytes);
    case Collective::alltoall:
      return with(Kernel::alltoall, dtype, bytes);
    case Collective::allgatherv:
      return with(Kernel::allgatherv, dtype, bytes);
    default:
      return with(Kernel::allgather, dtype, bytes);
  }
}

Plan Planner::with(Kernel kernel, DType dtype, std::uint64_t bytes) const {
  const Method method{kernel, cost_of(kernel).packed.format_for(dtype, bytes)};
  return {method, cut(method, dtype, blocks_for(method, bytes), bytes)};
}

/// One peer has the wires that all share in a collective.
Format Planner::format_of_message(DType dtype, std::uint64_t bytes) const {
  return costs_.one_shot.packed.format_for(dtype, bytes / std::max(size_ - 1, 1));
}

Kernel Planner::reduction_for(std::uint64_t bytes) const {
  if (algorithm_ != Algorithm::automatic)
    return algorithm_ == Algorithm::one_shot ? Kernel::one_shot : Kernel::two_shot;
  // Between two ranks it saves no bytes. And a calibration on a busy machine must not waste the wires for good.
  const bool pays = bytes > kLongestOneShot || costs_.two_shot.of(bytes) < costs_.one_shot.of(bytes);
  return size_ > 2 && pays ? Kernel::two_shot : Kernel::one_shot;
}

const Cost& Planner::cost_of(Kernel kernel) const { return has_two_hops(kernel) ? costs_.two_shot : costs_.one_shot; }

int Planner::blocks_for(Method method, std::uint64_t bytes) const {
  // With no peer there is nothing to poll, and every block helps.
  if (forced_blocks_ != 0 || size_ == 1) return most_blocks_;
  const Cost& cost = cost_of(method.kernel);
  return method.format == Format::plain ? cost.blocks_for(bytes) : static_cast<int>(cost.packed_blocks);
}

Chunking Planner::cut(Method method, DType dtype, int blocks, std::uint64_t bytes) const {
  const std::uint32_t warps = tiles_for(most_threads(table_index(method.kernel, dtype, Op::sum, method.format)));
  const std::uint32_t tiles = std::max(ceil_div(bytes, tile_bytes(method)), 1U);
  const std::uint32_t busy =
      std::min({static_cast<std::uint32_t>(blocks), ceil_div(tiles, warps), most_tiles_in_step(method)});
  const std::uint32_t most = std::min(warps, most_tiles_in_step(method) / busy);
  const std::uint32_t chunks = ceil_div(tiles, std::uint64_t{busy} * most) * busy;
  return pace(method, static_cast<int>(busy), bytes, ceil_div(tiles, chunks) * tile_bytes(method));
}

/// A block spends some of its time on its rows, so more of them share the work.
Plan Planner::plan_epilogue(int threads, std::uint64_t bytes, std::uint64_t row_bytes) const {
  row_bytes = std::max<std::uint64_t>(row_bytes, 1);
  const bool row_fits = ceil_div(row_bytes, kTileDataBytes) <= most_tiles_in_step({Kernel::one_shot});
  const Method method{row_fits ? reduction_for(bytes) : Kernel::two_shot};
  int blocks = std::min(2 * blocks_for(method, bytes), most_blocks_);
  // Each chunk is padded to a tile for every rank, so short ones waste the wires.
  if (method.kernel == Kernel::two_shot)
    blocks = static_cast<int>(std::clamp<std::uint32_t>(ceil_div(bytes, bytes_in_norm_step(row_bytes)), 1, blocks));
  const std::uint64_t chunk_bytes = whole_rows(bytes, row_bytes, tiles_for(threads) * tile_bytes(method), blocks);
  return {method, pace(method, blocks, bytes, chunk_bytes)};
}

/// Whole rows pad the streams, and a GPU's block reads no tile while it norms. That pays only while each block norms
/// once. One block, as on the host, has nothing to gain from a wider kernel. Packing gains more than fusing.
Plan Planner::plan_norm(DType dtype, std::uint64_t bytes, std::uint64_t row_bytes) const {
  const Plan apart = with(reduction_for(bytes), dtype, bytes);
  Plan fused = plan_epilogue(kMostThreads, bytes, row_bytes);
  const bool norms_once = fused.chunking.steps == 1 && fused.chunking.chunk_bytes <= bytes_in_norm_step(row_bytes);
  if (apart.format != Format::plain || (most_blocks_ > 1 && !norms_once)) return apart;
  fused.kernel = fused.kernel == Kernel::two_shot ? Kernel::norm_two_shot : Kernel::norm_one_shot;
  return fused;
}

Chunking Planner::cut_rows(std::uint64_t bytes, std::uint64_t row_bytes) {
  constexpr std::uint32_t kWidestGrid = 1024;
  const std::uint32_t chunk_bytes = bytes_in_norm_step(row_bytes);
  const std::uint32_t chunks = ceil_div(bytes, chunk_bytes);
  const std::uint32_t blocks = std::min(chunks, kWidestGrid);
  return {.blocks = static_cast<int>(blocks),
          .steps = ceil_div(chunks, blocks),
          .chunks = chunks,
          .chunk_bytes = chunk_bytes,
          .last_bytes = static_cast<std::uint32_t>(bytes - std::uint64_t{chunks - 1} * chunk_bytes)};
}

Chunking Planner::pace(Method method, int blocks, std::uint64_t bytes, std::uint64_t chunk_bytes) const {
  Chunking cut{.chunks = std::max(ceil_div(bytes, chunk_bytes), 1U),
               .chunk_bytes = static_cast<std::uint32_t>(chunk_bytes)};
  cut.last_bytes = static_cast<std::uint32_t>(bytes - (cut.chunks - 1) * chunk_bytes);
  cut.chunk_tiles = ceil_div(chunk_bytes, tile_bytes(method));
  cut.last_tiles = ceil_div(cut.last_bytes, tile_bytes(method));
  cut.tiles = (cut.chunks - 1) * cut.chunk_tiles + cut.last_tiles;
  cut.blocks = std::min(blocks, static_cast<int>(std::min(cut.chunks, most_tiles_in_step(method) / cut.chunk_tiles)));
  cut.steps = ceil_div(cut.chunks, cut.blocks);
  const std::uint32_t steps_in_lead = lead(method) / (cut.blocks * cut.chunk_tiles);
  // A thread meets itself for free. That spares the proxy its scan, and leaves most of the lead to the lag.
  cut.period = members_ == Members::with_gpus ? steps_in_lead / fewest_steps_in_lead(method.kernel) : 1;
  cut.lag = std::min((steps_in_lead - 2 * cut.period) / lags_in_lead(method.kernel), cut.steps);
  // A warp that waits for a bundle polls only its last pack, and needs no horizon.
  const std::uint32_t horizon = std::max(kPolledTiles / std::max(size_ - 1, 1), kPieceTiles);
  cut.horizon = size_ > 1 && cut.tiles > horizon && method.format == Format::plain ? horizon : 0;
  cut.marks = wave_threshold_ != 0 && bytes >= wave_threshold_ ? kBulk : 0;
  return cut;
}

/// Its lag is the length of a round.
Chunking Planner::cut_ring(DType dtype, std::uint64_t bytes) const {
  const std::uint32_t round = ring_round_tiles(dtype);
  // It polls two peers where two-shot polls all.
  const auto fitting = static_cast<int>(round / tiles_for(kFixedThreads));
  Chunking chunks =
      cut({Kernel::ring}, dtype, std::min({2 * blocks_for({Kernel::ring}, bytes), most_blocks_, fitting}), bytes);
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
  const std::uint64_t round_bytes = std::min(bytes, ring_round_tiles(dtype) * tile_bytes({Kernel::ring}));
  return (1 - ring / two_shot) * static_cast<double>(round_bytes * costs_.two_shot.byte) >=
         static_cast<double>(further_hops * costs_.one_shot.latency);
}

std::uint64_t Planner::tile_bytes(Method method) const {
  const auto [kernel, format] = method;
  const int parts = has_two_hops(kernel) ? size_ - (kernel == Kernel::broadcast_two_shot) : 1;
  return std::uint64_t{data_bytes(format)} * parts;
}

std::uint32_t Planner::lead(Method method) const {
  const auto [kernel, format] = method;
  const bool only_multicasts = kernel == Kernel::one_shot || kernel == Kernel::allgather ||
                               kernel == Kernel::allgatherv || kernel == Kernel::broadcast_one_shot;
  return (lead_of(only_multicasts ? multicast_tiles_ : ring_tiles(size_, summary_.most_relayed)) - 1) /
         tiles_sent(format);
}

/// A step of bundles takes longer, and the next stage waits for it.
std::uint32_t Planner::most_tiles_in_step(Method method) const {
  return lead(method) / (fewest_steps_in_lead(method.kernel) + (method.format != Format::plain));
}

/// Two hops must fit the neighbours' lead.
std::uint32_t Planner::ring_round_tiles(DType dtype) const {
  return std::min(lead({Kernel::ring}), lead_of(kNeighbourTiles) / 2 / widening(dtype));
}

}  // namespace tutti::detail
