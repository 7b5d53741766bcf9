#include "lib/plan.hpp"

#include <random>

#include "support/catch.hpp"

namespace tutti::detail {
namespace {

TEST_CASE("every plan fits the slots and gives each context work") {
  std::mt19937_64 random{test_seed()};
  for (int trial = 0; trial < 20000; ++trial) {
    const Options options{.size = static_cast<int>(1 + random() % kMaxRanks),
                          .algorithm = static_cast<Algorithm>(random() % 3),
                          .blocks = static_cast<int>(random() % (kContexts + 1))};
    const std::uint64_t bytes = (random() & kMaxCallBytes) >> random() % 42;
    const auto [kernel, cut] = Planner{options}.plan(static_cast<Collective>(random() % 2), bytes);
    const std::uint64_t slots = kernel == Kernel::two_shot ? options.size : 1;
    CAPTURE(options.size, options.blocks, bytes, cut.contexts, cut.chunk_bytes);
    REQUIRE((cut.contexts >= 1 && cut.contexts <= kContexts));
    REQUIRE((cut.chunk_bytes > 0 && cut.chunk_bytes % kLineBytes == 0 && cut.chunk_bytes <= slots * kPayloadBytes));
    REQUIRE((cut.contexts == 1 || std::uint64_t{cut.chunk_bytes} * (cut.contexts - 1) < bytes));
  }
}

TEST_CASE("two-shot is for large messages among more than two ranks") {
  const auto kernel = [](int size, std::uint64_t bytes) {
    return Planner{{.size = size}}.plan(Collective::allreduce, bytes).kernel;
  };
  CHECK(kernel(4, 8 << 10) == Kernel::one_shot);
  CHECK(kernel(4, 1 << 20) == Kernel::two_shot);
  CHECK(kernel(2, 1 << 30) == Kernel::one_shot);
}

}  // namespace
}  // namespace tutti::detail
