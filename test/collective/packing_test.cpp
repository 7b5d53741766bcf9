// Packed calls, bit for bit against the scalar reference. With packing on, each rank's data spills never, often or
// always.

#include <algorithm>
#include <random>

#include "lib/communicator/plan.hpp"
#include "support/script.hpp"
#include "tools/harness/payload.hpp"

namespace tutti::test {
namespace {

void play_packed(int size, Algorithm algorithm, const Script& script) {
  CAPTURE(size, detail::name_of(algorithm));
  run_ranks(size, [&](Rank& rank) {
    rank.options.packing = Packing::on, rank.options.algorithm = algorithm;
    play(rank, script);
  });
}

TEST_CASE("packed calls of every kind are exact around the end of a bundle", "[packing]") {
  Script script;
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const std::size_t count : {1, 31, 991, 992, 993, 2975, 2977, 20'000}) {
      const std::size_t offset = count % 3;
      for (const Op op : {Op::sum, Op::max, Op::avg})
        script.push_back({allreduce(dtype, op, count), offset, 0, count % 2 == 0});
      for (const auto each :
           {Collective::reduce_scatter, Collective::reduce, Collective::broadcast, Collective::alltoall})
        script.push_back({{each, dtype, Op::sum, 1, count}, 0, offset});
      script.push_back({{Collective::send, dtype, Op::sum, 1, count, 1}, offset});
      for (const std::size_t rows : {1, 7}) script.push_back({allgather(dtype, rows, count), offset, offset});
    }
    script.push_back({allgather(dtype, 700, 3)});
    script.push_back({{Collective::allreduce_rmsnorm, dtype, Op::sum, 5, 576}});
  }
  for (const int size : sizes({2, 3}))
    for (const Algorithm algorithm : {Algorithm::one_shot, Algorithm::two_shot}) play_packed(size, algorithm, script);
}

TEST_CASE("packed and plain calls share the rings for many laps", "[packing]") {
  for (const int size : sizes({2, 4})) {
    run_ranks(size, [&](Rank& rank) {
      rank.options.packing = Packing::on;
      const std::size_t lap = std::size_t{detail::multicast_tiles(rank.options, on_gpu())} * detail::kTileBytes;
      Script script = random_script(test_seed(), rank, 40, 1 << 18);
      for (const DType dtype : {DType::bf16, DType::f32, DType::u8, DType::bf16, DType::bf16}) {
        script.push_back({allreduce(dtype, Op::sum, size * lap / 3)});
        script.push_back({{Collective::send, dtype, Op::sum, 1, 500'000, 1}});
      }
      play(rank, script);
    });
  }
}

// Over relays this is a chain, which has the shortest rings.
TEST_CASE("packed calls and the longest rows are exact on eight ranks", "[packing]") {
  const Script script{{allreduce(DType::bf16, Op::sum, 1'500'000)},
                      {allgather(DType::f32, 1, 80'000)},
                      {{Collective::allreduce_rmsnorm, DType::f16, Op::sum, 3, detail::kLongestRowBytes / 2}}};
  for (const int size : sizes({8})) play_packed(size, Algorithm::automatic, script);
}

TEST_CASE("the host and any platform read each other's bundles", "[packing]") {
  const DType dtype = GENERATE(DType::bf16, DType::f32);
  run_ranks(2, [&](Rank& rank) {
    const auto host = harness::make_engine(Device::host());
    harness::MockEngine& engine = rank.index() == 0 ? rank.engine : *host;
    if (!engine.on_gpu()) rank.options.device = Device::host();
    rank.options.packing = Packing::on;
    Communicator comm{rank.options};
    std::vector<std::byte> data(100'000);
    std::vector<std::byte> expected(data.size());
    rank.meet();
    const std::span buffer = engine.allocate(data.size());
    rank.meet();
    for (std::uint64_t seed = 0; seed < 32; ++seed) {
      const harness::Payload payload{.dtype = dtype, .ranks = 2, .seed = seed, .packs = true};
      payload.write_input(rank.index(), data), payload.write_reduction(Op::sum, expected);
      engine.copy(buffer.data(), data);
      comm.allreduce(buffer.data(), buffer.data(), data.size() / detail::size_of(dtype), dtype, engine.stream());
      engine.synchronize(), engine.copy(data.data(), buffer);
      expect(data == expected, "the sums are exact");
    }
  });
}

TEMPLATE_TEST_CASE("the statistics show what packing saves, and that noise takes no more bytes", "[packing][host]",
                   bf16, float) {
  const Packing packing = GENERATE(Packing::on, Packing::off);
  const bool is_noise = GENERATE(false, true);
  const double share = packing == Packing::on && !is_noise ? 1 - 0.5 / sizeof(TestType) : 1;
  run_ranks(sizes({2})[0], [&](Rank& rank) {
    rank.options.packing = packing;
    if (rank.options.transport == Transport::shm) rank.options.transport = Transport::tcp;  // memory is not counted
    Communicator comm{rank.options};
    std::mt19937 random{test_seed()};
    std::normal_distribution<float> bell;
    std::vector<TestType> data(200'000);
    std::ranges::generate(data, [&] { return TestType{bell(random)}; });
    if (is_noise)
      std::ranges::generate(std::as_writable_bytes(std::span{data}), [&] { return static_cast<std::byte>(random()); });
    comm.allreduce(data.data(), data.data(), data.size());
    comm.barrier();
    double given = 0;
    double sent = 0;
    for (const PathStats& path : comm.stats())
      given += static_cast<double>(path.bytes_given), sent += static_cast<double>(path.bytes);
    expect(given >= 400'000 && std::abs(sent / given - share) < 0.01,
           fmt::format("{} of {} bytes were sent", sent, given));
  });
}

}  // namespace
}  // namespace tutti::test
