// What only CUDA has: kernels that start early, and graphs that allocate.

#include "lib/runtime/gpu/handles.hpp"
#include "support/buffer.hpp"
#include "test/gpu/neighbours.hpp"

namespace tutti::test {
namespace {

using detail::gpu::check;

TEST_CASE("a kernel may trust that a collective two kernels back has ended", "[gpu]") {
  constexpr int kRounds = 20;
  const int count = GENERATE(4096, 200'000);
  const bool from_graph = GENERATE(false, true);
  run_ranks(2, [&](Rank& rank) {
    const Stream stream = rank.engine.stream();
    // Each round doubles the last one's sums into a new place, and then copies them.
    std::vector right(static_cast<std::size_t>(2 * kRounds + 1) * count, 0);
    std::fill_n(right.begin(), count, 1);
    const Buffer<int> buffer{rank, right};
    copy_two_kernels_later(nullptr, nullptr, 0, stream);  // loads them
    rank.engine.synchronize();
    Communicator comm{rank.options};
    const std::function rounds = [&] {
      for (std::size_t round = 1; round <= kRounds; ++round) {
        comm.allreduce(buffer.at((round - 1) * count), buffer.at(round * count), count, stream);
        copy_two_kernels_later(buffer.at(round * count), buffer.at((kRounds + round) * count), count, stream);
      }
    };
    const auto run = from_graph ? rank.engine.capture(rounds) : rounds;
    const std::vector first = right;
    for (std::size_t round = 1; round <= kRounds; ++round)
      for (const std::size_t place : {round, kRounds + round}) std::fill_n(&right[place * count], count, 1 << round);
    // A store that is not flushed comes too late in only a few tries of a hundred.
    int wrong_tries = 0;
    for (int tries = 0; tries < 50; ++tries) {
      rank.engine.copy(reinterpret_cast<std::byte*>(buffer.at()), std::as_bytes(std::span{first}));
      rank.meet();
      run();
      wrong_tries += buffer.read() != right;
    }
    expect(wrong_tries == 0, "each copy holds the sums");
    comm.check();
  });
}

TEST_CASE("a graph's own allocation is accepted during its capture, and the host's memory is not", "[gpu]") {
  run_ranks(1, [](Rank& rank) {
    auto* const stream = static_cast<cudaStream_t>(rank.engine.stream().handle());
    const Buffer<float> buffer{rank, {3, 0}};
    int reads_pageable = 0;
    check(cudaDeviceGetAttribute(&reads_pageable, cudaDevAttrPageableMemoryAccess, rank.options.device.index), "query");
    Communicator comm{rank.options};
    const auto replay = rank.engine.capture([&] {
      float pageable = 0;
      expect(reads_pageable || !error_of([&] { comm.allreduce(&pageable, &pageable, 1, stream); }).empty(),
             "a refusal");
      void* own = nullptr;
      check(cudaMallocAsync(&own, sizeof(float), stream), "allocate");
      comm.allreduce(buffer.at(), own, 1, DType::f32, stream);
      comm.send_recv({Transfer::send(own, 1, DType::f32, 0), Transfer::recv(buffer.at(1), 1, 0)}, stream);
      check(cudaFreeAsync(own, stream), "free");
    });
    replay();
    expect(buffer.read() == std::vector<float>{3, 3}, "the value has passed through the graph's memory");
    comm.check();
  });
}

TEST_CASE("the host platform refuses a GPU's memory", "[gpu]") {
  environment();
  Communicator comm{Options{}};
  const detail::gpu::Memory memory = detail::gpu::allocate(64);
  CHECK_THROWS_WITH(comm.allreduce(memory.get(), memory.get(), 8, DType::f32), says("set Options::device"));
}

}  // namespace
}  // namespace tutti::test
