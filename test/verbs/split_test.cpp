// Splits and messages on rings, where other ranks must carry them.

#include "support/variables.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

TEST_CASE("a split keeps its parent's cables and forwarded paths, and has the rest relayed", "[ring]") {
  const bool forwards = GENERATE(false, true);
  const CapturedLog log;
  std::array<std::string, 3> kinds;
  run_on(softnic::spark_ring(4, forwards ? Forwarding::nic : Forwarding::off), 4, [&](Rank& rank) {
    if (forwards) rank.options.peer_hca_maps = kUsualMaps;
    Communicator comm{rank.options};
    const std::array colors{rank.index() / 2, rank.index() % 2, rank.index() == 1 ? -1 : 0};
    for (std::size_t index = 0; index < colors.size(); ++index) {
      std::optional split = comm.split(colors[index], -rank.index());
      if (rank.index() == 0) kinds[index] = kinds_of(split->describe());
      play_in(rank, split, index, 12, 1 << 17);
      // Closing waits for a GPU that the threads share, so the next split's kernels must not have started.
      rank.meet(), split.reset(), rank.meet();
    }
  });
  CHECK(kinds[0] == "0:direct 0:direct");
  CHECK(kinds[1] == (forwards ? "0:forwarded 0:forwarded" : "0:relayed"));
  CHECK(kinds[2] == (forwards ? "0:direct 0:direct 1:forwarded 1:forwarded" : "0:direct 0:direct 1:relayed"));
  CHECK(log.text() == "");
}

TEST_CASE("ranks on a ring may close their communicators in different orders", "[ring][host]") {
  const CapturedLog log;
  run_on(softnic::spark_ring(4), 4, [](Rank& rank) {
    std::array<std::optional<Communicator>, 2> comms{Communicator{rank.options}, Communicator{rank.options}};
    comms[rank.index() % 2].reset();
  });
  CHECK(log.text() == "");
}

TEST_CASE("a relayed split survives a pulled cable", "[failover]") {
  const Hardware hardware = softnic::spark_ring(4);
  const std::string cage = GENERATE("f0", "f1");
  run_on(hardware, 4, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    std::optional split = comm.split(rank.index() % 2);
    rank.meet();
    std::jthread puller;
    if (rank.index() == 0)
      puller = std::jthread{[&] { std::this_thread::sleep_for(5ms), set_cables(hardware, "node0_", cage, false); }};
    play_in(rank, split, 1, 40, 1 << 18);
    rank.meet();
  });
}

TEST_CASE("closing with a message for a lost peer says so, without waiting for the timeout", "[failover][host]") {
  const bool in_split = GENERATE(false, true);
  const Hardware hardware = softnic::spark_ring(4);
  const CapturedLog log;
  run_on(hardware, 4, [&](Rank& rank) {
    rank.options.log = rank.index() == 0 ? LogLevel::warn : LogLevel::off;
    std::optional<Communicator> comm{rank.options};
    std::optional split = comm->split(in_split ? rank.index() % 2 : -1);
    rank.meet();
    if (const int word = 0; rank.index() == 0) {
      set_cables(hardware, "node2_", "", false);
      in_split ? split->send(&word, 1, 1) : comm->send(&word, 1, 2);
      (in_split ? split : comm).reset();
    }
    rank.meet();
    // Had rank 0 closed as if all were well, idle ranks would not fail.
    if (rank.index() == 1) await("it fails", [&] { return !error_of([&] { comm->check(); }).empty(); });
    rank.meet();
  });
  CHECK_THAT(log.text(), !says("had taken its last data"));
  // Otherwise it may hear of the loss from a neighbour, which a rank that is closing does not log.
  if (in_split) CHECK_THAT(log.text(), says("rank 0 lost rank 1: "));
}

TEST_CASE("a relayed peer's loss is seen, even when its neighbours have closed", "[failover][host]") {
  const bool in_split = GENERATE(false, true);
  const Hardware hardware = softnic::spark_ring(4);
  const Strings errors = try_on(hardware, 4, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    std::optional<Communicator> comm{rank.options};
    if (in_split) comm = comm->split(rank.index() % 2 == 0 ? 0 : -1);
    if (rank.index() % 2 != 0) return;
    if (rank.index() == 2) std::this_thread::sleep_for(200ms), set_cables(hardware, "node2_", "", false);
    int word = 0;
    comm->recv(&word, 1, comm->rank() == 0 ? comm->size() / 2 : 0);
  });
  CHECK_THAT(errors[0], says(in_split ? "rank 0 lost rank 1: " : " lost rank 2: "));
  CHECK_THAT(errors[2], says(" lost rank "));
}

}  // namespace
}  // namespace tutti::test
