// In a broadcast some ranks send nothing, so their streams fall behind, and their tiles show no reader's place.

#include "lib/communicator/plan.hpp"
#include "support/script.hpp"

namespace tutti::test {
namespace {

Signature broadcast(DType dtype, std::size_t bytes, int root) {
  return {Collective::broadcast, dtype, Op::sum, 1, bytes / detail::size_of(dtype), root};
}

TEST_CASE("broadcasts of several laps are exact, and so are the calls between them", "[results]") {
  const Algorithm algorithm = GENERATE(Algorithm::one_shot, Algorithm::two_shot);
  const DType dtype = GENERATE(DType::u8, DType::bf16, DType::f32);
  for (const int size : algorithm == Algorithm::one_shot ? sizes({2, 3}) : sizes({4})) {
    CAPTURE(size, detail::name_of(algorithm), detail::name_of(dtype));
    run_ranks(size, [&](Rank& rank) {
      rank.options.algorithm = algorithm, rank.options.packing = Packing::on;
      const std::size_t lap = std::size_t{detail::multicast_tiles(rank.options, on_gpu())} * detail::kTileBytes;
      const std::size_t parts = algorithm == Algorithm::one_shot ? 1 : size - 1;
      Script script;
      for (const int root : {size - 1, 0}) {
        script.push_back({broadcast(dtype, parts * lap * 5 / 2 + 4, root), 0, 0, root == 0});
        script.push_back({allreduce(dtype, Op::sum, 30'001)});
      }
      play(rank, script);
    });
  }
}

TEST_CASE("a root that broadcasts again and again overruns no reader", "[results]") {
  const Algorithm algorithm = GENERATE(Algorithm::one_shot, Algorithm::two_shot);
  for (const int size : sizes({3, 5})) {
    Script script;
    for (std::size_t bytes = 0; bytes < 700'000; bytes += bytes / 4 + 4099)
      script.push_back({broadcast(DType::u8, bytes, 1), bytes % 5, bytes % 3});
    run_ranks(size, [&](Rank& rank) { rank.options.algorithm = algorithm, play(rank, script); });
  }
}

TEST_CASE("a broadcast puts its input on a rank's wires at most once", "[results][host]") {
  constexpr std::size_t kBytes = 3 << 20;
  for (const int size : {2, 4}) {
    run_ranks(size, [&](Rank& rank) {
      rank.options.algorithm = Algorithm::two_shot, rank.options.transport = Transport::tcp;
      Communicator comm{rank.options};
      std::vector<std::uint8_t> data(kBytes);
      comm.broadcast(data.data(), data.data(), data.size(), 0);
      comm.barrier();
      double inputs = 0;
      for (const PathStats& path : comm.stats()) inputs += static_cast<double>(path.bytes_given) / kBytes * 31 / 32;
      const double expected = rank.index() == 0 || size > 2 ? 1 : 0;
      expect(std::abs(inputs - expected) < 0.01, fmt::format("it has sent {} inputs", inputs));
    });
  }
}

}  // namespace
}  // namespace tutti::test
