// No silent hang and no silent wrong answer, with ranks as threads.

#include <unistd.h>

#include <optional>

#include "lib/communicator/group.hpp"
#include "support/script.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kRoom = 4 << 20;

/// A rank with a communicator and some memory.
struct Member {
  explicit Member(Rank& place) : rank(place), memory(place.engine.allocate(2 * kRoom).data()), comm(place.options) {}

  void start(const Signature& call) { harness::invoke(comm, call, memory, memory + kRoom, rank.engine.stream()); }
  void finish(const Signature& call = allreduce(DType::bf16, Op::sum, 24576)) {
    start(call);
    rank.engine.synchronize();
    comm.check();
  }

  Rank& rank;
  std::byte* memory;
  Communicator comm;
};

/// Runs `body` on each rank and returns what it threw. No communicator closes before all ranks have come back.
std::vector<std::string> try_members(
    int size, const std::function<void(Member&)>& body, const std::function<void(Options&)>& adjust = [](Options&) {}) {
  return try_ranks(size, [&](Rank& rank) {
    adjust(rank.options);
    Member member{rank};
    const std::string error = error_of([&] { body(member); });
    rank.meet();
    if (error.empty()) return;
    expect(error_of([&] { member.comm.check(); }) == error, "the failure sticks");
    expect(error_of([&] { member.finish(); }) == error, "later calls throw the same");
    throw Error(error);
  });
}

void await_failure(const auto& comm) {
  for (const auto deadline = detail::deadline_after(30s); detail::Clock::now() < deadline;
       std::this_thread::sleep_for(1ms))
    comm.check();
}

TEST_CASE("ranks that disagree about a call all fail, naming both calls", "[failure]") {
  const Signature usual = allreduce(DType::bf16, Op::sum, 28672);
  const auto [odd, words] = GENERATE(table<Signature, std::string>({
      {allreduce(DType::bf16, Op::sum, 24576), "allreduce of 24576 bf16"},
      {allreduce(DType::bf16, Op::sum, 28671), "allreduce of 28671 bf16"},
      {allreduce(DType::bf16, Op::sum, 0), "allreduce of 0 bf16"},
      {allreduce(DType::bf16, Op::sum, 1 << 20), "allreduce of 1048576 bf16"},
      {allreduce(DType::f16, Op::sum, 28672), "allreduce of 28672 f16"},
      {allreduce(DType::bf16, Op::max, 28672), "allreduce (max) of 28672 bf16"},
      {{Collective::reduce_scatter, DType::bf16, Op::sum, 1, 28672}, "reduce_scatter of 28672 bf16"},
      {allgather(DType::bf16, 1, 28672), "allgather of 28672 bf16"},
      {allgather(DType::bf16, 2, 28672), "allgather of [2, 28672] bf16"},
  }));
  const Signature second = odd;
  const auto errors = try_members(3, [&](Member& member) {
    member.finish(usual);
    member.rank.meet();
    member.finish(member.rank.index() == 2 ? second : usual);
  });
  for (const std::string& error : errors) {
    CHECK_THAT(error, says("ranks disagree about call 2"));
    CHECK_THAT(error, says(": rank 2 called " + words + ", rank 0 allreduce of 28672 bf16"));
  }
}

TEST_CASE("ranks that disagree about a root, or about counts of the same sum, all fail", "[failure]") {
  const auto errors_of = [](const Signature& usual, const Signature& odd) {
    return try_members(3, [&](Member& member) { member.finish(member.rank.index() == 1 ? odd : usual); });
  };
  for (const std::string& error : errors_of({Collective::broadcast, DType::f32, Op::sum, 1, 8, 2},
                                            {Collective::broadcast, DType::f32, Op::sum, 1, 8, 0}))
    CHECK_THAT(error, says("rank 1 called broadcast of 8 f32 with root 0, rank 0 broadcast of 8 f32 with root 2"));

  constexpr std::array<std::size_t, 4> kCounts{5, 7, 7, 5};
  for (const std::string& error :
       errors_of({.collective = Collective::allgatherv, .counts = std::span{kCounts}.first(3)},
                 {.collective = Collective::allgatherv, .counts = std::span{kCounts}.last(3)}))
    CHECK_THAT(error, says("rank 1 called allgatherv of 19 u8 in all, with counts that hash to "));
}

TEST_CASE("a peer that never calls is named at the timeout, on every rank", "[failure]") {
  const auto errors = try_members(
      3,
      [](Member& member) {
        member.finish();
        member.rank.index() == 1 ? await_failure(member.comm) : member.finish();
      },
      [](Options& options) { options.timeout = options.rank == 0 ? 3s : 60s; });
  CHECK_THAT(common_error(errors),
             says("rank 0 timed out after 3 s waiting for rank 1 in call 2, allreduce of 24576 bf16"));
}

TEST_CASE("a late peer is named in a warning and waited for", "[failure]") {
  const CapturedLog log;
  run_ranks(2, [&](Rank& rank) {
    rank.options.timeout = 0s;
    Communicator comm{rank.options};
    std::byte* memory = rank.engine.allocate(64).data();
    rank.meet();
    if (rank.index() == 1)
      log.await("tutti[0]: warning: still waiting for rank 1 after 5 s in call 1, allreduce of 16 f32");
    comm.allreduce(memory, memory, 16, DType::f32, rank.engine.stream());
    rank.engine.synchronize();
    play(rank, random_script(1, rank, 5, 1 << 16), comm);
  });
}

TEST_CASE("the timeout can be changed while a graph exists, and while it waits", "[failure]") {
  std::atomic<int> replays_done = 0;
  const auto errors = try_members(
      2,
      [&](Member& member) {
        const auto replay = member.rank.engine.capture([&] { member.start(allreduce(DType::f32, Op::sum, 8)); });
        const auto run = [&] { replay(), member.rank.engine.synchronize(), member.comm.check(); };
        expect(!error_of([&] { member.comm.set_timeout(-1s); }).empty(), "a negative time is refused");
        member.comm.set_timeout(0s);
        member.rank.meet();
        if (member.rank.index() == 1) std::this_thread::sleep_for(2500ms);
        run(), ++replays_done;
        if (member.rank.index() == 1) return await_failure(member.comm);
        const std::jthread impatient{[&] { std::this_thread::sleep_for(100ms), member.comm.set_timeout(250ms); }};
        run();
      },
      [](Options& options) { options.timeout = 2s; });
  CHECK(replays_done == 2);
  CHECK_THAT(common_error(errors), says("rank 0 timed out after 0.25 s waiting for rank 1 in call 2"));
}

TEST_CASE("the log goes to the engine's logger, even one that throws", "[failure]") {
  const CapturedLog standard_error;
  std::array<std::vector<std::string>, 2> lines;
  const auto errors = try_members(
      2, [](Member& member) { member.finish(allreduce(DType::f32, Op::sum, member.rank.index())); },
      [&](Options& options) {
        options.logger = [&, rank = options.rank](LogLevel level, std::string_view line) {
          if (level == LogLevel::error) lines[rank].emplace_back(line);
          throw std::runtime_error("the disk is full");
        };
      });
  CHECK(lines[1] == std::vector{"tutti[1]: error: " + errors[1]});
  CHECK(standard_error.text() == "");
}

TEST_CASE("nothing of a communicator's takes the number of a closed standard stream", "[failure]") {
  environment();
  std::array<detail::Fd, 3> streams;
  for (int fd = 0; fd < 3; ++fd) streams[fd] = detail::Fd{dup(fd)};
  std::atomic<int> usable = 0;
  const auto errors = try_ranks(2, [&](Rank& rank) {
    rank.meet();
    if (rank.index() == 0) close(STDIN_FILENO), close(STDOUT_FILENO), close(STDERR_FILENO);
    rank.meet();
    const Communicator comm{rank.options};
    for (int fd = 0; fd < 3; ++fd) usable += write(fd, "", 0) == 0 || errno != EBADF;
    rank.meet();
  });
  for (int fd = 0; fd < 3; ++fd) dup2(streams[fd].get(), fd);
  CHECK(errors == std::vector<std::string>(2));
  CHECK(usable == 0);
}

TEST_CASE("abort from another thread frees every rank", "[failure]") {
  const auto errors = try_members(3, [](Member& member) {
    member.finish();
    member.rank.meet();
    const std::jthread aborter{[&] {
      std::this_thread::sleep_for(50ms);
      if (member.rank.index() == 2) member.comm.abort();
    }};
    member.rank.index() == 0 ? await_failure(member.comm) : member.finish();
  });
  CHECK(common_error(errors) == "rank 2 aborted the communicator");
}

TEST_CASE("closing right after the last call loses nobody's data", "[failure]") {
  for (int round = 0; round < 5; ++round) {
    run_ranks(3, [](Rank& rank) {
      const std::span memory = rank.engine.allocate(kRoom);
      std::vector<std::byte> bytes(kRoom, std::byte{1});
      rank.engine.copy(memory.data(), bytes);
      Communicator{rank.options}.allreduce(memory.data(), memory.data(), kRoom, DType::u8, rank.engine.stream());
      rank.engine.copy(bytes.data(), memory);
      expect(bytes == std::vector(kRoom, std::byte{3}), "the sum arrived");
    });
  }
}

TEST_CASE("a call to a peer that has closed fails at once", "[failure]") {
  const auto errors = try_ranks(2, [](Rank& rank) {
    std::optional<Member> member{rank};
    member->finish();
    if (rank.index() == 1) member.reset();
    rank.meet();
    if (!member) return;
    std::this_thread::sleep_for(600ms);  // long enough for a heartbeat to go unanswered
    member->comm.check();
    member->finish();
  });
  CHECK(errors[0] == "rank 1 closed the communicator, but rank 0 went on to call 2, allreduce of 24576 bf16");
  CHECK(errors[1].empty());
}

TEST_CASE("two calls at once are an error, not a wrong answer", "[failure]") {
  const auto errors = try_members(
      2,
      [](Member& member) {
        if (member.rank.index() == 1) await_failure(member.comm);
        const auto other = harness::make_engine(member.rank.options.device);
        std::byte* const own = member.memory + kRoom / 2;
        const auto replay = other->capture([&] { member.comm.allreduce(own, own, 8, DType::f32, other->stream()); });
        const std::jthread overlapping{[&] { error_of([&] { replay(), other->synchronize(); }); }};
        member.finish();
      },
      [](Options& options) { options.graph_mixing = false; });
  CHECK_THAT(common_error(errors), says("rank 0 ran two collectives of one communicator at once"));
}

}  // namespace
}  // namespace tutti::test
