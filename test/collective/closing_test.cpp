// Closing waits for peers' proxies, and never for their programs.

#include <future>
#include <optional>

#include "support/buffer.hpp"
#include "support/script.hpp"

namespace tutti::test {
namespace {

int sum_of_ones(Communicator& comm) {
  int value = 1;
  comm.allreduce(&value, &value, 1);
  return value;
}

TEST_CASE("close may be repeated, and later calls throw", "[failure]") {
  run_ranks(2, [](Rank& rank) {
    Communicator comm{rank.options};
    play(rank, random_script(1, rank, 3, 1 << 12), comm);
    const Buffer<int> buffer{rank, {7}};
    comm.close(), comm.close(), comm.abort();
    for (const std::function<void()>& call : std::vector<std::function<void()>>{
             [&] { comm.check(); }, [&] { comm.allreduce(buffer.at(), buffer.at(), 1, rank.engine.stream()); },
             [&] { comm.recv(buffer.at(), 1, 1 - rank.index(), rank.engine.stream()); }, [&] { comm.split(0); },
             [&] { comm.make_window(8); }})
      expect(error_of(call) == "the communicator is closed", "a later call says so");
    expect(buffer.read() == std::vector{7} && comm.stats().size() == comm.describe().size(), "nothing else changes");
  });
}

TEST_CASE("close reports a failure once", "[failure]") {
  run_ranks(2, [](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    rank.meet();
    if (rank.index() == 1) comm.abort();
    await("it fails", [&] { return !error_of([&] { comm.check(); }).empty(); });
    expect(error_of([&] { comm.close(); }) == "rank 1 aborted the communicator", "it names the cause");
    comm.close();
  });
}

TEST_CASE("ranks close one after another, in any order of their communicators", "[failure][host]") {
  constexpr int kSize = 4;
  const CapturedLog log;
  run_ranks(kSize, [](Rank& rank) {
    std::vector<Communicator> comms;
    comms.emplace_back(rank.options);
    comms.push_back(*comms[0].split(rank.index() % 2)), comms.push_back(*comms[0].split(0));
    const Window window = comms[2].make_window(8);
    for (Communicator& comm : comms) expect(sum_of_ones(comm) == comm.size(), "it works");
    // Each has closed all of its own before the next begins.
    for (const int turn : {1, 3, 0, 2}) {
      for (int step = 0; step < 3 && turn == rank.index(); ++step) comms[(turn + step) % 3].close();
      rank.meet();
    }
    window.bytes()[0] = {};  // it stays valid
  });
  CHECK(log.news() == "");
}

TEST_CASE("a message that is never received is named when both ranks have closed", "[failure][host]") {
  const int first = GENERATE(0, 2);
  const CapturedLog log;
  run_ranks(3, [&](Rank& rank) {
    Communicator comm{rank.options};
    int word = 0;
    if (rank.index() == 0) comm.send(&word, 1, 1), comm.send(&word, 1, 2);
    if (rank.index() == 1) comm.recv(&word, 1, 0);
    rank.meet();
    if (rank.index() == first) comm.close();
    rank.meet();
  });
  CHECK(log.news() ==
        fmt::format("tutti[{}]: warning: rank 2 closed without receiving a message that rank 0 had sent it\n",
                    2 - first));
}

TEST_CASE("a message can be received after its sender has closed", "[failure][host]") {
  const CapturedLog log;
  run_ranks(3, [](Rank& rank) {
    Communicator comm{rank.options};
    int word = rank.index() + 5;
    if (rank.index() == 0) comm.send(&word, 1, 2), comm.close();
    rank.meet();
    if (rank.index() == 2) comm.recv(&word, 1, 0), expect(word == 5, "it has arrived");
  });
  CHECK(log.news() == "");
}

TEST_CASE("a logger that blocks stops no clock, and is not called after the close", "[failure][host]") {
  std::promise<void> unblock;
  const std::shared_future unblocked = unblock.get_future().share();
  run_ranks(2, [&](Rank& rank) {
    std::atomic<int> lines = 0;
    rank.options.logger = [&](LogLevel level, std::string_view) {
      if (level == LogLevel::error) unblocked.wait(), ++lines;
    };
    Communicator first{rank.options};
    Communicator second = *first.split(0);
    rank.meet();
    for (Communicator* comm : {&first, &second}) {
      comm->set_timeout(0.2s);
      if (rank.index() == 0) expect(!error_of([&] { sum_of_ones(*comm); }).empty(), "it times out");
      await("it fails", [&] { return !error_of([&] { comm->check(); }).empty(); });
    }
    if (rank.meet(); rank.index() == 0) unblock.set_value();
    error_of([&] { first.close(); }), error_of([&] { second.close(); });
    expect(lines == 2, "both failures were logged by then");
  });
}

}  // namespace
}  // namespace tutti::test
