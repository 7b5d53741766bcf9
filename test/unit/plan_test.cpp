#include "lib/communicator/plan.hpp"

#include <cstring>
#include <random>

#include "lib/base/names.hpp"
#include "support/fixture.hpp"
#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail {
namespace {

/// 10 us an exchange, 1 us a chunk, 2 GB/s through one block and 4 GB/s through all.
constexpr Costs kUsual{10'000'000, 1'000'000, 500, 250};

Plan plan_of(const Options& options, const Costs& costs, std::uint64_t bytes) {
  return Planner{options, {}, costs}.plan(Collective::allreduce, DType::bf16, bytes);
}

RouteSummary ring_of(int size) {
  const int hops = size / 2 * ((size + 1) / 2);
  return {{}, true, size / 2, hops - size + 1.0};
}

TEST_CASE("every plan fits the slots, a relay's too, and gives each context work") {
  std::mt19937_64 random{test_seed()};
  for (int trial = 0; trial < 2000; ++trial) {
    const Options options{.size = static_cast<int>(1 + random() % kMaxRanks),
                          .algorithm = static_cast<Algorithm>(random() % 4),
                          .blocks = static_cast<int>(random() % (kContexts + 1)),
                          .order = Order::any};
    const RouteSummary chain{{}, false, static_cast<int>(1 + random() % std::max(options.size - 1, 1))};
    const RouteSummary shape = options.size >= 4 && random() % 2 ? ring_of(options.size) : chain;
    const auto cost = [&] { return 1 + (random() % 100'000'000 >> random() % 27); };
    const Planner planner{options, shape, {cost(), cost(), cost(), cost()}, trial % 2 == 0};
    for (int call = 0; call < 10; ++call) {
      const std::uint64_t bytes = (random() & kMaxCallBytes) >> random() % 42;
      const auto dtype = static_cast<DType>(random() % kDTypes);
      const auto collective = static_cast<Collective>(random() % (names(Collective{}).size() - 1));  // but argmax
      const std::uint64_t granule =
          has_epilogue(collective) && bytes != 0 ? 1 + (random() % kPayloadBytes >> random() % 17) : kLineBytes;
      const auto [kernel, cut] = planner.plan(collective, dtype, bytes, granule);
      const std::uint64_t slice = round_up((cut.chunk_bytes + options.size - 1) / options.size, kLineBytes);
      std::uint64_t payload = cut.chunk_bytes;
      if (kernel == Kernel::two_shot || kernel == Kernel::norm_two_shot) payload = slice * shape.widest_subtree;
      if (kernel == Kernel::reduce_scatter || kernel == Kernel::alltoall) payload *= shape.widest_subtree;
      if (kernel == Kernel::ring)
        payload =
            slice * std::max<std::size_t>(4 / size_of(dtype), 1) * (shape.is_ring || shape.widest_subtree == 1 ? 1 : 2);
      CAPTURE(options.size, options.blocks, bytes, cut.contexts, cut.chunk_bytes);
      REQUIRE((cut.contexts >= 1 && cut.contexts <= kContexts));
      REQUIRE((cut.chunk_bytes > 0 && cut.chunk_bytes % granule == 0 && payload <= kPayloadBytes));
      REQUIRE((cut.contexts == 1 || std::uint64_t{cut.chunk_bytes} * (cut.contexts - 1) < bytes));
      REQUIRE((options.blocks != 0 || bytes > 256 << 10 || cut.contexts <= 4));
    }
  }
}

TEST_CASE("a norm's blocks wait for the slots once, and load the paths evenly if they can") {
  constexpr Costs kFewBlocks{10'000'000, 100'000'000, 500, 250};
  constexpr Costs kManyBlocks{10'000'000, 1, 5000, 1};
  struct Job {
    int size = 2, paths = 1, blocks = 0;
    std::uint64_t rows = 6, row_bytes = 8192;
    bool has_gpus = true;
  };
  const auto contexts = [](const Costs& costs, Job job) {
    const Planner planner{{.size = job.size, .algorithm = Algorithm::one_shot, .blocks = job.blocks},
                          {{}, false, 1, 0, job.paths},
                          costs,
                          job.has_gpus};
    return planner.plan(Collective::allreduce_rmsnorm, DType::bf16, job.rows * job.row_bytes, job.row_bytes)
        .chunking.contexts;
  };
  CHECK(contexts(kFewBlocks, {}) == 2);
  CHECK(contexts(kFewBlocks, {.size = 4}) == 3);
  CHECK(contexts(kFewBlocks, {.size = 5}) == 1);
  CHECK(contexts(kFewBlocks, {.has_gpus = false}) == 1);
  CHECK(contexts(kManyBlocks, {.blocks = 1}) == 1);

  CHECK(contexts(kManyBlocks, {}) == 3);
  CHECK(contexts(kManyBlocks, {.paths = 2}) == 2);
  CHECK(contexts(kManyBlocks, {.paths = 3}) == 3);
  CHECK(contexts(kManyBlocks, {.paths = 4}) == 3);
  CHECK(contexts(kManyBlocks, {.paths = 2, .rows = 5}) == 3);
  CHECK(contexts(kManyBlocks, {.paths = 2, .row_bytes = 14'336}) == 3);
  CHECK(contexts(kManyBlocks, {.size = 4, .paths = 2}) == 3);
}

TEST_CASE("two-shot starts where the bytes that it saves outweigh its second hop") {
  CHECK(plan_of({.size = 4}, kUsual, 8 << 10).kernel == Kernel::one_shot);
  CHECK(plan_of({.size = 4}, kUsual, 256 << 10).kernel == Kernel::two_shot);
  CHECK(plan_of({.size = 2}, kUsual, 1 << 30).kernel == Kernel::one_shot);

  const Costs narrow{kUsual.latency, kUsual.put, 20 * kUsual.single_context_byte, 20 * kUsual.byte};
  const Costs distant{20 * kUsual.latency, kUsual.put, kUsual.single_context_byte, kUsual.byte};
  CHECK(plan_of({.size = 4}, narrow, 8 << 10).kernel == Kernel::two_shot);
  CHECK(plan_of({.size = 4}, distant, 256 << 10).kernel == Kernel::one_shot);
}

TEST_CASE("a call takes more blocks while they hide more time than their puts cost") {
  const auto blocks = [](const Costs& costs, std::uint64_t bytes) {
    return plan_of({.size = 2}, costs, bytes).chunking.contexts;
  };
  CHECK(blocks(kUsual, 1 << 10) == 1);
  CHECK(blocks(kUsual, 16 << 10) == 2);
  CHECK(blocks(kUsual, 256 << 10) == 4);
  CHECK(blocks(kUsual, 1 << 20) == 8);
  CHECK(blocks({kUsual.latency, 20 * kUsual.put, kUsual.single_context_byte, kUsual.byte}, 64 << 10) == 1);
  CHECK(blocks({kUsual.latency, kUsual.put, kUsual.single_context_byte, kUsual.single_context_byte}, 64 << 10) == 1);
}

TEST_CASE("a large call uses every path, whatever the calibration said") {
  constexpr Costs kCrowded{kUsual.latency, kUsual.put, kUsual.single_context_byte, 2 * kUsual.single_context_byte};
  const auto blocks = [&](bool is_striped, std::uint64_t bytes) {
    const Planner planner{{.size = 2}, {.order = {}, .most_paths = is_striped ? 2 : 1}, kCrowded};
    return planner.plan(Collective::allreduce, DType::bf16, bytes).chunking.contexts;
  };
  CHECK(blocks(false, 1 << 20) == 1);
  CHECK(blocks(true, 1 << 20) == kContexts);
  CHECK(blocks(true, 256 << 10) == 1);
}

TEST_CASE("the settings override the costs") {
  const Plan plan = plan_of({.size = 4, .algorithm = Algorithm::two_shot, .blocks = 3}, kUsual, 1 << 10);
  CHECK(plan.kernel == Kernel::two_shot);
  CHECK(plan.chunking.contexts == 3);
  CHECK(plan_of({.size = 4, .algorithm = Algorithm::one_shot}, kUsual, 1 << 30).kernel == Kernel::one_shot);
}

TEST_CASE("ranks agree on the costs, which neither one slow rank nor a hiccup changes") {
  const int hiccups = GENERATE(0, 2, 5);
  std::array<Costs, 3> all{};
  test::run_ranks(3, [&](test::Rank& rank) {
    const Log log{rank.index(), LogLevel::off, {}};
    Bootstrap bootstrap{rank.options, log};
    int empty_runs = 0;
    all[rank.index()] = measure_costs(bootstrap, [&](Chunking chunking, int times) {
      const std::uint64_t bytes = chunking.chunk_bytes == kLineBytes ? 0 : chunking.chunk_bytes;
      std::uint64_t time = kUsual.latency + bytes * kUsual.single_context_byte +
                           (chunking.contexts - 1) * (kUsual.put + bytes * kUsual.byte);
      if (rank.index() == 0) time *= 3;
      if (chunking.contexts == 1 && bytes == 0 && empty_runs++ < 2 * hiccups) time *= 200;
      return std::chrono::nanoseconds{time * times / 1000};
    });
  });
  for (const Costs& costs : all) CHECK(std::memcmp(&costs, &kUsual, sizeof costs) == 0);
}

TEST_CASE("the ring is for large messages on a ring, where it saves bytes and the user allows it") {
  const auto kernel = [](Order order, const RouteSummary& shape, DType dtype, std::uint64_t bytes) {
    return Planner{{.size = 8, .order = order}, shape, kUsual}.plan(Collective::allreduce, dtype, bytes).kernel;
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
