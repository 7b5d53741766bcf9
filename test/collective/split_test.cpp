#include "support/script.hpp"

namespace tutti::test {
namespace {

TEST_CASE("splits are exact side by side, and so is a split of one", "[results][split]") {
  for (const int size : sizes({5})) {
    run_ranks(size, [&](Rank& rank) {
      Communicator comm{rank.options};
      // In a ring or a chain, no two of these are neighbours.
      std::optional half = comm.split(rank.index() % 2, -rank.index());
      const int members = (size + 1 - rank.index() % 2) / 2;
      expect(half && half->size() == members && half->rank() == members - 1 - rank.index() / 2,
             "ranks follow the keys");
      play_in(rank, half, 1, 25, 1 << 18);
      play(rank, random_script(2, rank, 5, 1 << 16), comm);
      std::optional ends = half->split(half->rank() == 1 && members > 2 ? -1 : 0);
      expect(ends.has_value() == (half->rank() != 1 || members <= 2), "a negative color joins none");
      play_in(rank, ends, 3, 10, 1 << 16);
      rank.meet();
    });
  }
}

TEST_CASE("a split outlives its parent, and ranks outside it may close", "[results][host]") {
  for (const int size : sizes({4})) {
    run_ranks(size, [&](Rank& rank) {
      std::optional ends = Communicator{rank.options}.split(rank.index() % (size - 1) == 0 ? 0 : -1);
      if (!ends) return;
      std::this_thread::sleep_for(100ms);
      std::vector<int> values(100'000, rank.index() + 1);
      ends->allreduce(values.data(), values.data(), values.size());
      expect(values == std::vector(values.size(), size + 1), "the sum is right");
    });
  }
}

TEST_CASE("a split fails alone", "[failure]") {
  run_ranks(4, [](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    std::optional half = comm.split(rank.index() % 2);
    rank.meet();
    if (rank.index() == 2) half->abort();
    if (rank.index() == 0)
      await("it hears", [&] { return error_of([&] { half->check(); }) == "rank 1 aborted the communicator"; });
    rank.meet();
    if (rank.index() % 2 == 0) half.reset();
    play_in(rank, half, 5, 5, 1 << 12);
    play(rank, random_script(6, rank, 5, 1 << 12), comm);
  });
}

}  // namespace
}  // namespace tutti::test
