#include "lib/communicator/plan.hpp"

#include <cstring>
#include <random>

#include "lib/base/names.hpp"
#include "lib/network/stream_sender.hpp"
#include "lib/topology/streams.hpp"
#include "support/fixture.hpp"
#include "tutti/detail/protocol/tile.hpp"

namespace tutti::detail {
namespace {

/// One-shot takes 10 us and then 2 GB/s on 4 blocks, and two-shot 20 us and then 4 GB/s on 2. Long calls take twice
/// as many.
constexpr Costs kUsual{{10'000'000, 500, 4, 8, 384 << 10}, {20'000'000, 250, 2, 4, 384 << 10}};

Plan plan_of(const Options& options, const Costs& costs, std::uint64_t bytes) {
  return Planner{options, {}, costs, kMostBlocks}.plan(Collective::allreduce, DType::bf16, bytes);
}

RouteSummary ring_of(int size) {
  const int hops = size / 2 * ((size + 1) / 2);
  return {{}, true, hops - size + 1.0};
}

void check_pace(const Plan& plan, int size, std::uint32_t multicast_tiles, std::uint32_t scatter_tiles, DType dtype,
                std::uint64_t bytes) {
  const Kernel kernel = plan.kernel;
  const Chunking& cut = plan.chunking;
  const bool spreads = kernel == Kernel::two_shot || kernel == Kernel::norm_two_shot || kernel == Kernel::ring;
  const bool deals = kernel == Kernel::broadcast_two_shot;
  const std::uint64_t tile_bytes = std::uint64_t{data_bytes(plan.format)} * (spreads || deals ? size - deals : 1);
  const std::uint64_t step_tiles = std::uint64_t{cut.chunk_tiles} * cut.blocks;
  const std::uint64_t step_places = step_tiles * tiles_sent(plan.format);
  CAPTURE(size, bytes, cut.blocks, cut.chunk_bytes, cut.chunk_tiles, cut.lag, cut.period);
  REQUIRE((cut.chunk_tiles * tile_bytes >= cut.chunk_bytes &&
           std::uint64_t{cut.steps} * cut.blocks * cut.chunk_bytes >= bytes));
  REQUIRE((cut.tiles * tile_bytes >= bytes && cut.tiles <= cut.steps * step_tiles));
  REQUIRE((cut.lag > 0 && cut.period > 0));
  if (kernel == Kernel::ring) {
    REQUIRE(cut.lag * step_tiles < lead_of(scatter_tiles));
    REQUIRE(2 * cut.lag * step_tiles * std::max<std::size_t>(4 / size_of(dtype), 1) <= lead_of(kNeighbourTiles));
  } else {
    const bool scatters = spreads || deals || kernel == Kernel::reduce_scatter || kernel == Kernel::alltoall;
    REQUIRE(((1 + deals) * cut.lag + 2 * cut.period) * step_places <
            lead_of(scatters ? scatter_tiles : multicast_tiles));
    // Or a block would wait for a put that its peer has yet to fill.
    REQUIRE((cut.lag == cut.steps || cut.lag * step_places >= longest_run(multicast_tiles)));
  }
}

TEST_CASE("every plan covers its call in whole rows, stays within the lead, and fits the device") {
  std::mt19937_64 random{test_seed()};
  for (int trial = 0; trial < 2000; ++trial) {
    const Options options{.size = static_cast<int>(1 + random() % kMaxRanks),
                          .algorithm = static_cast<Algorithm>(random() % 4),
                          .blocks = static_cast<int>(random() % (kMostBlocks + 1)),
                          .order = Order::any,
                          .packing = static_cast<Packing>(random() % 3)};
    const int most_blocks = static_cast<int>(1 + random() % kMostBlocks);
    const auto time = [&] { return 1 + (random() % 100'000'000 >> random() % 27); };
    const auto cost = [&] {
      return Cost{time(), time(),           1 + random() % most_blocks, 1 + random() % most_blocks,
                  time(), {time(), time()}, 1 + random() % most_blocks};
    };
    RouteSummary shape = options.size >= 4 && random() % 2 ? ring_of(options.size) : RouteSummary{};
    shape.most_relayed = static_cast<int>(random() % 25);
    const bool has_gpus = random() % 2 == 0;
    const Planner planner{
        options, shape, {cost(), cost()}, most_blocks, has_gpus ? Members::with_gpus : Members::on_hosts};
    for (int call = 0; call < 10; ++call) {
      const auto dtype = static_cast<DType>(random() % kDTypes);
      const auto collective = static_cast<Collective>(random() % names(Collective{}).size());
      std::uint64_t row = collective == Collective::argmax ? kCandidateBytes : 1;
      if (has_epilogue(collective)) row = 1 + (random() % kLongestRowBytes >> random() % 17);
      const std::uint64_t bytes = ((random() & kMaxCallBytes) >> random() % 42) / row * row;
      const Plan plan = planner.plan(collective, dtype, bytes, row);
      REQUIRE((plan.chunking.blocks >= 1 && plan.chunking.blocks <= most_blocks));
      const bool norms_later = collective == Collective::allreduce_rmsnorm && !is_fused_norm(plan.kernel);
      REQUIRE((norms_later ? Planner::cut_rows(bytes, row) : plan.chunking).chunk_bytes % row == 0);
      check_pace(plan, options.size, multicast_tiles(options, has_gpus, shape.most_relayed),
                 ring_tiles(options.size, shape.most_relayed), dtype, bytes);
    }
  }
}

TEST_CASE("two-shot starts where the bytes that it saves outweigh its second hop") {
  CHECK(plan_of({.size = 4}, kUsual, 39'000).kernel == Kernel::one_shot);
  CHECK(plan_of({.size = 4}, kUsual, 41'000).kernel == Kernel::two_shot);
  CHECK(plan_of({.size = 2}, kUsual, 1 << 30).kernel == Kernel::one_shot);

  constexpr Costs kDistant{{200'000'000, 500, 4}, {400'000'000, 250, 2}};
  CHECK(plan_of({.size = 4}, kDistant, 256 << 10).kernel == Kernel::one_shot);
  CHECK(plan_of({.size = 4}, kDistant, 1 << 20).kernel == Kernel::two_shot);
}

TEST_CASE("a large call takes two-shot, whatever the calibration said") {
  constexpr Costs kCrowded{kUsual.one_shot, {20'000'000, 5000, 2}};
  CHECK(plan_of({.size = 4}, kCrowded, 64 << 10).kernel == Kernel::one_shot);
  CHECK(plan_of({.size = 4}, kCrowded, 4 << 20).kernel == Kernel::two_shot);
}

TEST_CASE("a call takes the measured grid, or as much of it as has tiles") {
  CHECK(plan_of({.size = 2}, kUsual, 1 << 10).chunking.blocks == 1);
  CHECK(plan_of({.size = 2}, kUsual, 16 << 10).chunking.blocks == 2);
  CHECK(plan_of({.size = 2}, kUsual, 128 << 10).chunking.blocks == 4);
  CHECK(plan_of({.size = 2}, kUsual, 1 << 20).chunking.blocks == 8);
  CHECK(plan_of({.size = 4}, kUsual, 128 << 10).chunking.blocks == 2);
}

TEST_CASE("any number of ranks can have the widest grid") {
  for (int size = 1; size <= kMaxRanks; ++size)
    CHECK(plan_of({.size = size, .blocks = kMostBlocks}, kUsual, 64 << 20).chunking.blocks == kMostBlocks);
}

TEST_CASE("a norm is fused while each block norms once") {
  const auto kernel = [](int most_blocks, std::uint64_t rows) {
    return Planner{{.size = 2}, {}, kUsual, most_blocks}
        .plan(Collective::allreduce_rmsnorm, DType::bf16, rows * 8192, 8192)
        .kernel;
  };
  CHECK(kernel(kMostBlocks, 8) == Kernel::norm_one_shot);
  CHECK(kernel(kMostBlocks, 9) == Kernel::one_shot);
  CHECK(kernel(1, 96) == Kernel::norm_one_shot);

  const Planner of_four{{.size = 4}, {}, kUsual, kMostBlocks};
  for (const std::uint64_t row : {10240, 12288, 14336})
    CHECK(of_four.plan(Collective::allreduce_rmsnorm, DType::bf16, 4 * row, row).kernel == Kernel::norm_two_shot);
}

TEST_CASE("the settings override the costs") {
  const Plan plan = plan_of({.size = 4, .algorithm = Algorithm::two_shot, .blocks = 3}, kUsual, 1 << 20);
  CHECK(plan.kernel == Kernel::two_shot);
  CHECK(plan.chunking.blocks == 3);
  CHECK(plan_of({.size = 4, .algorithm = Algorithm::one_shot}, kUsual, 1 << 30).kernel == Kernel::one_shot);
}

TEST_CASE("ranks agree on the costs, which neither one slow rank nor a hiccup changes") {
  const int hiccups = GENERATE(0, 2, 3, 1000);  // the last spans all of one-shot's first trials
  std::array<Costs, 3> all{};
  test::run_ranks(3, [&](test::Rank& rank) {
    const Log log{rank.index(), LogLevel::off, {}};
    Bootstrap bootstrap{rank.options, log};
    int empty_runs = 0;
    all[rank.index()] = measure_costs(bootstrap, 1, kMostBlocks, Packing::off, [&](const Trial& trial, int times) {
      const Cost& cost = trial.kernel == Kernel::one_shot ? kUsual.one_shot : kUsual.two_shot;
      const bool is_empty = trial.bytes < kTileDataBytes;
      std::uint64_t time = is_empty ? cost.latency : cost.of(trial.bytes);
      // Wider grids are no faster.
      if (!is_empty && std::cmp_less(trial.blocks, trial.bytes < cost.long_from ? cost.blocks : cost.long_blocks))
        time *= 2;
      if (rank.index() == 0) time *= 3;
      if (trial.kernel == Kernel::two_shot) empty_runs = 2 * hiccups;
      if (is_empty && empty_runs++ < 2 * hiccups) time *= 200;
      return std::chrono::nanoseconds{time * times / 1000};
    });
  });
  for (const Costs& costs : all) CHECK(std::memcmp(&costs, &kUsual, sizeof costs) == 0);
}

TEST_CASE("each type is packed from the size at which that is clearly faster, and noise not much slower") {
  using Sizes = std::pair<std::uint64_t, std::uint64_t>;
  // Packed calls have so much more latency, and take so much longer for each byte that they send.
  const auto sizes_with = [](std::uint64_t more_latency, double slowdown, double slowdown_of_noise = 1) {
    PackedSizes sizes;
    test::run_ranks(2, [&](test::Rank& rank) {
      const Log log{rank.index(), LogLevel::off, {}};
      Bootstrap bootstrap{rank.options, log};
      const Costs costs = measure_costs(bootstrap, 1, 1, Packing::automatic, [&](const Trial& trial, int times) {
        const Cost& cost = kUsual.one_shot;
        const double share =
            trial.is_noise ? slowdown_of_noise : slowdown * tiles_sent(trial.format) / data_tiles(trial.format);
        const auto packed =
            cost.of(static_cast<std::uint64_t>(share * static_cast<double>(trial.bytes))) + more_latency;
        return std::chrono::nanoseconds{(trial.format == Format::plain ? cost.of(trial.bytes) : packed) * times / 1000};
      });
      if (rank.index() == 0) sizes = costs.one_shot.packed;
    });
    return Sizes{sizes.bf16, sizes.f32};
  };
  constexpr std::uint64_t kNever = PackedSizes::kNever;
  CHECK(sizes_with(0, 1) == Sizes{16 << 10, 16 << 10});
  CHECK(sizes_with(3'000'000, 1) == Sizes{64 << 10, 256 << 10});
  CHECK(sizes_with(0, 1.15) == Sizes{64 << 10, kNever});
  CHECK(sizes_with(0, 1, 1.2) == Sizes{4 << 20, kNever});
  // The latency eats all that the longest trial gains.
  CHECK(sizes_with(kUsual.one_shot.byte * kSampleBytes / 4, 1) == Sizes{4 << 20, kNever});
  CHECK(sizes_with(0, 1.3) == Sizes{kNever, kNever});
}

TEST_CASE("only bf16 and f32 are packed, from their sizes on") {
  Costs costs = kUsual;
  costs.one_shot.packed = {1000, 2000};
  const auto format = [&](Packing packing, DType dtype, std::uint64_t bytes) {
    return Planner{{.size = 2, .packing = packing}, {}, costs, 8}.plan(Collective::broadcast, dtype, bytes).format;
  };
  CHECK(format(Packing::automatic, DType::bf16, 998) == Format::plain);
  CHECK(format(Packing::automatic, DType::bf16, 1000) == Format::bf16);
  CHECK(format(Packing::automatic, DType::f32, 1000) == Format::plain);
  CHECK(format(Packing::on, DType::f32, 4) == Format::f32);
  CHECK(format(Packing::on, DType::f16, 1 << 20) == Format::plain);
}

TEST_CASE("the ring is for large messages on a ring, where it saves bytes and the user allows it") {
  const auto kernel = [](Order order, const RouteSummary& shape, DType dtype, std::uint64_t bytes) {
    return Planner{{.size = 8, .order = order}, shape, kUsual, 8}.plan(Collective::allreduce, dtype, bytes).kernel;
  };
  CHECK(kernel(Order::any, ring_of(8), DType::bf16, 16 << 20) == Kernel::two_shot);
  CHECK(kernel(Order::any, ring_of(8), DType::f32, 2 << 20) == Kernel::ring);
  CHECK(kernel(Order::fixed, ring_of(8), DType::f32, 16 << 20) == Kernel::two_shot);
  CHECK(kernel(Order::any, ring_of(8), DType::f32, 128 << 10) == Kernel::two_shot);
  CHECK(kernel(Order::any, ring_of(8), DType::f8e4m3, 16 << 20) == Kernel::two_shot);
  CHECK(kernel(Order::any, {}, DType::f32, 16 << 20) == Kernel::two_shot);
}

}  // namespace
}  // namespace tutti::detail
