// Results, bit for bit against the scalar reference.

#include <fstream>

#include "lib/communicator/group.hpp"
#include "support/script.hpp"
#include "tools/harness/payload.hpp"

namespace tutti::test {
namespace {

/// What a tile, a piece, a chunk and a whole lap of each stream carry, among so many ranks.
std::vector<std::size_t> edges_of_streams(int size) {
  constexpr std::size_t kTile = detail::kTileDataBytes;
  return {2,
          16,
          128,
          kTile,
          19 * kTile,
          (detail::kPieceTiles - 1) * kTile,
          detail::multicast_tiles({.size = size}, on_gpu()) * kTile};
}

void with_each_algorithm(int size, const Script& script) {
  for (const Algorithm algorithm : {Algorithm::automatic, Algorithm::one_shot, Algorithm::two_shot, Algorithm::ring}) {
    // Only host ranks in shared memory have an algorithm that cannot be asked for.
    if (algorithm == Algorithm::automatic && (on_gpu() || environment().transport != Transport::shm)) continue;
    CAPTURE(detail::name_of(algorithm));
    run_ranks(size, [&](Rank& rank) {
      rank.options.algorithm = algorithm;
      if (algorithm == Algorithm::ring) rank.options.order = Order::any;
      play(rank, script);
    });
  }
}

TEST_CASE("allreduce is exact for every type and operator", "[results][quick]") {
  Script script;
  for (std::size_t dtype = 0; dtype < detail::names(DType{}).size(); ++dtype)
    for (const Op op : {Op::sum, Op::prod, Op::min, Op::max, Op::avg})
      script.push_back({allreduce(static_cast<DType>(dtype), op, 1003)});
  for (const int size : sizes({1, 2, 3, 5})) with_each_algorithm(size, script);
}

TEST_CASE("allreduce is exact around every boundary of pack, tile, piece and lap", "[results]") {
  for (const int size : sizes({2, 3})) {
    Script script{{allreduce(DType::u8, Op::sum, 0)}};
    for (const std::size_t edge : edges_of_streams(size))
      for (const std::size_t count : {edge - 1, edge, edge + 1, size * edge - 1, size * edge, size * edge + 1})
        script.push_back({allreduce(DType::u8, Op::sum, count), 0, 0, count % 2 == 0});
    with_each_algorithm(size, script);
  }
}

TEST_CASE("allreduce is exact around every boundary of a stage", "[results][host]") {
  constexpr std::size_t kChunk = detail::Stage::kChunkBytes;
  Script script;
  for (const std::size_t edge : {std::size_t{1024}, kChunk, kChunk + 128, 5 * kChunk, 3 * sizeof(detail::Stage::data)})
    for (const std::size_t count : {edge - 1, edge, edge + 1})
      script.push_back({allreduce(DType::u8, Op::sum, count), 0, 0, count % 2 == 0});
  // More ranks than cores keep some waiting for their turn, while the others run as far ahead as they may.
  for (const int size : sizes({2, 3, 7})) run_ranks(size, [&](Rank& rank) { play(rank, script); });
}

TEST_CASE("any alignment gives the same bits, in place or not", "[results][alignment]") {
  Script script;
  for (const DType dtype : {DType::f8e4m3, DType::bf16, DType::f64})
    for (const std::size_t in : {0, 1, 2, 4, 8})
      for (const std::size_t out : {0, 3, 6, 12}) script.push_back({allreduce(dtype, Op::sum, 777), in, out, in == 8});
  for (const int size : sizes({3})) with_each_algorithm(size, script);
}

TEST_CASE("allgather writes the final layout for any rows and width", "[results][quick]") {
  Script script;
  for (const std::size_t rows : {0, 1, 2, 7, 301})
    for (const std::size_t width : {0, 1, 3, 8, 65, 129})
      for (const DType dtype : {DType::u8, DType::bf16})
        script.push_back({allgather(dtype, rows, width), width % 2, rows % 3});
  script.push_back({allgather(DType::f32, 1, 4099), 0, 0, true});
  script.push_back({allgather(DType::bf16, 6, 38720)});
  script.push_back({allgather(DType::bf16, 15, 38721)});
  for (const int size : sizes({1, 2, 3, 5})) run_ranks(size, [&](Rank& rank) { play(rank, script); });
}

TEST_CASE("reduce_scatter and reduce are exact for every type and operator", "[results][quick]") {
  for (const int size : sizes({1, 2, 3, 5})) {
    Script script;
    for (std::size_t type = 0; type < detail::names(DType{}).size(); ++type) {
      const auto dtype = static_cast<DType>(type);
      for (const Op op : {Op::sum, Op::prod, Op::min, Op::max, Op::avg}) {
        script.push_back({{Collective::reduce_scatter, dtype, op, 1, 335}, 0, 0, op == Op::sum});
        script.push_back({{Collective::reduce, dtype, op, 1, 335, static_cast<int>(type) % size}, 0, 0, op == Op::avg});
      }
    }
    run_ranks(size, [&](Rank& rank) { play(rank, script); });
  }
}

TEST_CASE("parts are exact around every boundary of pack, tile, piece and lap", "[results]") {
  for (const int size : sizes({2, 4})) {
    Script script;
    for (const std::size_t edge : edges_of_streams(4)) {
      for (const std::size_t count : {edge - 2, edge, edge + 1}) {
        const bool in_place = count % 2 == 0;
        for (const Collective kind :
             {Collective::reduce_scatter, Collective::reduce, Collective::broadcast, Collective::alltoall})
          script.push_back({{kind, DType::u8, Op::sum, 1, count, has_root(kind) ? size - 1 : 0}, 0, 0, in_place});
        std::vector<std::size_t> counts(static_cast<std::size_t>(size));
        counts.front() = edge / 2, counts.back() = count;
        script.push_back({{Collective::allgatherv}, 0, 0, in_place, counts});
      }
    }
    run_ranks(size, [&](Rank& rank) { rank.options.blocks = 2, play(rank, script); });
  }
}

TEST_CASE("random calls of mixed kinds and sizes are exact", "[results][quick]") {
  for (const int size : sizes({2, 3, 4, 7, 8, 16})) {
    const std::uint64_t seed = 1000 * test_seed() + static_cast<std::uint64_t>(size);
    CAPTURE(seed);
    run_ranks(size, [&](Rank& rank) { play(rank, random_script(seed, rank, 80, (6 << 20) / size / size)); });
  }
}

TEST_CASE("the ring gives up the order and nothing else", "[results]") {
  for (const int size : sizes({4, 6, 7, 8})) {
    run_ranks(size, [&](Rank& rank) {
      rank.options.algorithm = Algorithm::ring, rank.options.order = Order::any;
      Script script = random_script(test_seed(), rank, 30, 1 << 18);
      script.push_back({allreduce(DType::f8e4m3, Op::sum, size * (256 << 10) + 1)});
      script.push_back({allreduce(DType::f16, Op::avg, 100'003), 2, 0, true});
      play(rank, script);
    });
  }
}

TEST_CASE("the number of blocks changes no bit", "[results]") {
  for (const int size : sizes({3})) {
    for (const int blocks : {1, 3, detail::kMostBlocks}) {
      CAPTURE(blocks);
      run_ranks(size, [&](Rank& rank) {
        rank.options.blocks = blocks;
        play(rank, random_script(7, rank, 30, 1 << 20));
      });
    }
  }
}

TEST_CASE("positions pass 2^31 and 2^32", "[results][quick]") {
  for (const int size : sizes({3})) {
    for (const std::uint64_t edge : {std::uint64_t{1} << 31, std::uint64_t{1} << 32}) {
      CAPTURE(edge);
      run_ranks(size, [&](Rank& rank) {
        rank.options.blocks = 2,
        rank.options.algorithm = Algorithm::two_shot;  // or the calibration would pass the edge
        const std::size_t two_laps = std::size_t{2} * detail::multicast_tiles(rank.options, on_gpu());
        Communicator comm = detail::Access::wrap(detail::Group::create(rank.options, edge - two_laps));
        Script script = random_script(edge, rank, 20, 1 << 16);
        const std::size_t to_the_edge = two_laps * size * detail::kTileDataBytes;
        script.insert(script.begin() + 10, {allreduce(DType::i32, Op::sum, to_the_edge / 4)});
        play(rank, script, comm);
      });
    }
  }
}

TEST_CASE("two communicators of one process keep apart", "[results]") {
  for (const int size : sizes({2})) {
    run_ranks(size, [&](Rank& rank) {
      std::array comms{Communicator{rank.options}, Communicator{rank.options}};
      const auto alternate = [&](const Signature& call, const std::byte* in, std::byte* out, Stream stream) {
        comms[call.width % 2].allreduce(in, out, call.width, call.dtype, stream);
      };
      Script script;
      for (std::size_t count = 5000; count < 5010; ++count) script.push_back({allreduce(DType::f32, Op::sum, count)});
      play(rank, script, alternate, [&] { comms[0].check(), comms[1].check(); });
    });
  }
}

std::size_t available_memory() {
  std::ifstream info{"/proc/meminfo"};
  std::string word;
  while (info >> word && word != "MemAvailable:") {
  }
  std::size_t kib = 0;
  info >> kib;
  return kib << 10;
}

TEST_CASE("messages go beyond 2^32 bytes", "[huge]") {
  // Payloads repeat every 1021 elements, so one window of whole periods stands for the rest.
  constexpr std::size_t kWindow = 1021 << 14;
  constexpr std::size_t kBytes = 257 * kWindow;
  static_assert(kBytes > std::size_t{1} << 32);
  if (!on_gpu() && available_memory() < 3 * kBytes) skip("it needs 13 GiB of memory");
  const auto call = GENERATE(allreduce(DType::u8, Op::sum, kBytes), allgather(DType::u8, 1, kBytes / 2 + kWindow / 2));
  const Algorithm algorithm = GENERATE(Algorithm::one_shot, Algorithm::two_shot);
  const bool gathers = call.collective == Collective::allgather;
  if (gathers && algorithm == Algorithm::two_shot) return;

  run_ranks(2, [&](Rank& rank) {
    rank.options.algorithm = algorithm;
    Communicator comm{rank.options};
    const harness::Payload payload{call.dtype, 2, 1};
    const std::span out = rank.engine.allocate(call.width * (gathers ? 2 : 1));
    const std::span in = out.subspan(gathers ? rank.index() * call.width : 0, call.width);
    std::vector<std::byte> window(kWindow);
    payload.write_input(rank.index(), window);
    for (std::size_t at = 0; at < in.size(); at += kWindow) rank.engine.copy(&in[at], window);

    rank.meet();
    gathers ? comm.allgather(in.data(), out.data(), call.width, call.dtype, rank.engine.stream())
            : comm.allreduce(in.data(), out.data(), call.width, call.dtype, rank.engine.stream());
    rank.engine.synchronize();
    comm.check();
    rank.meet();

    std::vector<std::byte> got(kWindow);
    for (std::size_t at = 0; at < out.size(); at += kWindow) {
      if (at % call.width == 0)
        gathers ? payload.write_input(at == 0 ? 0 : 1, window) : payload.write_reduction(call.op, window);
      rank.engine.copy(got.data(), out.subspan(at, kWindow));
      expect(harness::count_wrong(got, window, 1) == 0, fmt::format("the window at byte {} is right", at));
    }
  });
}

}  // namespace
}  // namespace tutti::test
