// The fused steps.

#include <cmath>
#include <cstring>
#include <limits>

#include "collective/running_sums.hpp"
#include "support/buffer.hpp"
#include "support/script.hpp"

namespace tutti::test {
namespace {

Signature norm(DType dtype, std::size_t rows, std::size_t width) {
  return {Collective::allreduce_rmsnorm, dtype, Op::sum, rows, width};
}

void play_both_algorithms(std::vector<int> wanted, const std::function<Script(int rank)>& script) {
  for (const int size : sizes(std::move(wanted))) {
    for (const Algorithm algorithm : {Algorithm::one_shot, Algorithm::two_shot}) {
      run_ranks(size, [&](Rank& rank) {
        rank.options.algorithm = algorithm, rank.options.blocks = 2;
        play(rank, script(rank.index()));
      });
    }
  }
}

TEST_CASE("allreduce_rmsnorm is exact for any rows, width, alignment and algorithm", "[results]") {
  Script script;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    const std::size_t widest = detail::kLongestRowBytes / detail::size_of(dtype);
    const std::size_t shapes[][2] = {
        {0, 8}, {3, 0}, {1, 1}, {301, 7}, {6, 4096}, {5, 2051}, {dtype == DType::bf16 ? 3U : 0U, widest}};
    for (const auto& [rows, width] : shapes) script.push_back({norm(dtype, rows, width), width % 2, rows % 4});
  }
  script.push_back({norm(DType::f16, 35, 4096)});  // aligned, but in two rounds
  play_both_algorithms({3}, [&](int) { return script; });
}

TEST_CASE("allreduce_rmsnorm is exact on aligned rows, in place too", "[results]") {
  play_both_algorithms({2, 3, 4, 5}, [](int rank) {
    // Two rows a step, one row a step, and several steps a row.
    Script script{{norm(DType::f32, 3, 1088)},  {norm(DType::f16, 7, 4096)}, {norm(DType::bf16, 6, 4096)},
                  {norm(DType::bf16, 2, 7168)}, {norm(DType::f16, 5, 8256)}, {norm(DType::f32, 1, 10'272)}};
    for (const DType dtype : {DType::f16, DType::bf16}) script.push_back({norm(dtype, 50, kWidthWithSpecials)});
    for (Step& step : script) step.in_place = rank % 2 == 0, step.in_offset = rank == 1 ? step.call.rows % 2 : 0;
    return script;
  });
}

TEST_CASE("allreduce_rmsnorm is exact for a decode step, as the planner cuts it", "[results][quick]") {
  const Script script{{norm(DType::bf16, 6, 4096)}, {norm(DType::f32, 5, 2048)}, {norm(DType::f16, 3, 7168)}};
  for (const int size : sizes({2, 4})) run_ranks(size, [&](Rank& rank) { play(rank, script); });
}

TEST_CASE("allreduce_rmsnorm follows the usual formula, in place too", "[results]") {
  const bool gemma = GENERATE(false, true);
  for (const int size : sizes({2})) {
    run_ranks(size, [&](Rank& rank) {
      Communicator comm{rank.options};
      // z is {3, -4, 0, 0} and {0, 0, 0, 0}; with eps the first row's mean square comes to 16.
      const float own = rank.index() == 1 ? 1 : 0;
      const Buffer<float> buffer{rank, {own, -own, 0, own, 0, 0, 0, 0, /**/ 2, -3, 0, -1, 0, 0, 0, 0, /**/ 2, 3, 4, 5}};
      comm.allreduce_rmsnorm(buffer.at(0), buffer.at(0), buffer.at(8), buffer.at(16), 2, 4, {9.75F, gemma},
                             rank.engine.stream());
      const std::vector<float> right{
          gemma ? 2.25F : 1.5F, gemma ? -4.0F : -3.0F, 0, 0, 0, 0, 0, 0, /**/ 3, -4, 0, 0, 0, 0, 0, 0, /**/ 2, 3, 4, 5};
      expect(buffer.read() == right, "the output and the residual are right");
    });
  }
}

TEST_CASE("argmax takes the lowest index of the largest, over shards of any widths", "[results]") {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  struct Row {
    float rest;
    std::vector<std::pair<int, float>> peaks;
    int best;
  };
  constexpr std::array kStarts{0, 9001, 9001, 9004, 20'000};  // of four ranks' shards
  std::vector<Row> rows{{-2, {{19'999, -1}}, 19'999},
                        {-INFINITY, {}, 0},
                        {1, {{9003, 2}, {9004, 2}}, 9003},
                        {1, {{9000, 2}, {8, 2}, {4104, 2}}, 8},
                        {-1, {{77, -0.0F}, {78, 0.0F}, {9002, 0.0F}}, 77},
                        {0, {{3, INFINITY}, {15'000, kNan}, {12'345, -kNan}}, 12'345}};
  for (int column = 9100; column < 9170; ++column) rows.push_back({-3, {{column, -2}, {column + 4099, -2}}, column});

  run_ranks(4, [&](Rank& rank) {
    Communicator comm{rank.options};
    const int start = kStarts[rank.index()];
    const int width = kStarts[rank.index() + 1] - start;
    std::vector<f16> memory(4 * rows.size());
    for (const Row& row : rows) {
      const std::size_t first = memory.size();
      memory.resize(first + width, f16{row.rest});
      for (const auto& [column, value] : row.peaks)
        if (column >= start && column < start + width) memory[first + column - start] = f16{value};
    }
    const Buffer buffer{rank, memory};
    comm.argmax(buffer.at(4 * rows.size()), reinterpret_cast<std::int64_t*>(buffer.at()), rows.size(), width,
                rank.engine.stream());
    std::vector<std::int64_t> got(rows.size());
    std::memcpy(got.data(), buffer.read().data(), got.size() * sizeof got[0]);
    for (std::size_t row = 0; row < rows.size(); ++row)
      expect(got[row] == rows[row].best, fmt::format("row {} gives {}, not {}", row, rows[row].best, got[row]));
  });
}

TEST_CASE("an epilogue sees each row once, whole and summed", "[results][epilogue]") {
  const Algorithm algorithm = GENERATE(Algorithm::one_shot, Algorithm::two_shot);
  constexpr std::size_t kRows = 111;
  constexpr std::size_t kWidth = 2503;
  for (const int size : sizes({3})) {
    run_ranks(size, [&](Rank& rank) {
      rank.options.algorithm = algorithm, rank.options.blocks = 2;
      Communicator comm{rank.options};
      std::vector<std::int32_t> in;
      std::vector<std::int32_t> right;
      for (std::size_t index = 0; index < kRows * kWidth; ++index) {
        const auto value = static_cast<std::int32_t>(index % 1021);
        in.push_back(value + rank.index());
        right.push_back(size * value + size * (size - 1) / 2 +
                        (index % kWidth != 0 ? right.back() : static_cast<int>(index / kWidth)));
      }
      const Buffer buffer{rank, in};
      const auto call = on_gpu() ? running_sums_on_gpu : running_sums<>;
      call(comm, buffer.at(), kRows, kWidth, rank.engine.stream());
      call(comm, nullptr, 0, kWidth, rank.engine.stream()), call(comm, nullptr, kRows, 0, rank.engine.stream());
      expect(buffer.read() == right, "each row holds its number plus its running sums");
      comm.check();
    });
  }
}

TEST_CASE("fused steps refuse what they cannot take, and stay usable", "[failure]") {
  run_ranks(1, [](Rank& rank) {
    Communicator comm{rank.options};
    auto* const at = reinterpret_cast<float*>(rank.engine.allocate(256).data());
    const auto refuses = [&](const std::string& words, const std::function<void()>& call) {
      expect(error_of(call).find(words) != std::string::npos, error_of(call) + " says " + words);
    };
    refuses("got f64; expected f16, bf16 or f32",
            [&] { comm.allreduce_rmsnorm(at, at, at + 8, at + 16, 1, 2, DType::f64, {}); });
    refuses("got rows of 32769 f32; expected at most 32768",
            [&] { comm.allreduce_rmsnorm(at, at, at, at, 1, 32'769, {}); });
    refuses("`residual` and `out` that overlap",
            [&] { comm.allreduce_rmsnorm(at, at + 8, at + 15, at + 32, 2, 4, {}); });
    refuses("a null `weight`", [&] { comm.allreduce_rmsnorm<float>(at, at, at + 8, nullptr, 1, 8, {}); });
    refuses("eps is -1", [&] { comm.allreduce_rmsnorm(at, at, at + 8, at + 16, 1, 8, {-1}); });
    refuses("argmax of 2 rows of f32 got a null `out`", [&] { comm.argmax(at, nullptr, 2, 8); });
    if (on_gpu()) refuses("was compiled for host", [&] { running_sums(comm, nullptr, 0, 0, {}); });
    play(rank, random_script(1, rank, 5, 1 << 12), comm);
  });
}

TEST_CASE("an epilogue that throws fails all ranks", "[failure][host]") {
  CHECK(common_error(try_ranks(2, [](Rank& rank) {
          Communicator comm{rank.options};
          std::array<float, 4> row{};
          allreduce_then(comm, row.data(), row.data(), 1, row.size(), [index = rank.index()](Rows<float>) {
            if (index == 1) throw std::range_error("too large");
          });
          comm.barrier();
        })) == "rank 1 failed: its epilogue threw: too large");
}

}  // namespace
}  // namespace tutti::test
