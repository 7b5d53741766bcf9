// Ranks that are real processes, and are killed, stopped or told to exit.

#include <spawn.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "support/buffer.hpp"
#include "support/script.hpp"
#include "tutti/detail/protocol/call.hpp"
#include "tutti/device.hpp"

namespace tutti::test {
namespace {

/// This program again, as rank 1, running one of the hidden cases below.
class Child {
 public:
  Child(std::string role, int size, const std::string& address, std::vector<std::string> variables = {}) {
    variables.insert(variables.end(), {"TUTTI_RANK=1", fmt::format("TUTTI_SIZE={}", size), "TUTTI_ADDRESS=" + address});
    std::vector<char*> all;
    all.reserve(variables.size());
    for (std::string& variable : variables) all.push_back(variable.data());
    for (char** inherited = environ; *inherited; ++inherited) all.push_back(*inherited);
    all.push_back(nullptr);
    std::string self = "/proc/self/exe";
    const std::array<char*, 3> arguments{self.data(), role.data(), nullptr};
    REQUIRE(posix_spawn(&pid_, self.c_str(), nullptr, nullptr, arguments.data(), all.data()) == 0);
  }
  ~Child() {
    if (!reaped_) signal(SIGKILL), wait();
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  void signal(int number) const { kill(pid_, number); }
  int wait() {
    int status = 0;
    reaped_ = waitpid(pid_, &status, 0) == pid_;
    return status;
  }

 private:
  pid_t pid_ = 0;
  bool reaped_ = false;
};

/// Runs ranks 0, 2, 3 and so on as threads here.
std::vector<std::string> try_beside(const harness::ReservedPort& port, int size,
                                    const std::function<void(Rank&)>& body) {
  return try_ranks(size - 1, [&](Rank& rank) {
    rank.options.rank += rank.index() != 0;
    rank.options.size = size;
    rank.options.address = port.address();
    if (std::getenv("SOFTNIC_NODES")) rank.options.hca = fmt::format("node{}_", rank.index());
    body(rank);
  });
}

void play_some(Rank& rank, Communicator& comm, std::uint64_t seed) {
  play(rank, random_script(seed, rank, 4, 4096), comm);
}

/// Large enough to fill a stopped peer's socket buffers.
void reduce_much(Rank& rank, Communicator& comm) { play(rank, {{allreduce(DType::f32, Op::sum, 1 << 20)}}, comm); }

TEST_CASE("child that dies", "[.]") {
  run_ranks(environment().size, [](Rank& rank) {
    Communicator comm{rank.options};
    play_some(rank, comm, 1);
    std::this_thread::sleep_for(1s);  // so that its last put is out
    if (fork() == 0) {                // as a data loader would, this outlives the rank with all that it inherited
      close(STDOUT_FILENO), close(STDERR_FILENO);
      std::this_thread::sleep_for(13s);
      std::_Exit(0);
    }
    raise(SIGKILL);
  });
}

/// Runs beside the child that dies, and throws why it has to stop.
void witness(Rank& rank, bool idle) {
  rank.options.timeout = 11s;  // the promise is ten seconds from the death, which comes after one
  Communicator comm{rank.options};
  play_some(rank, comm, 1);
  for (const auto deadline = detail::deadline_after(11s); idle && detail::Clock::now() < deadline;) {
    comm.check();
    std::this_thread::sleep_for(10ms);
  }
  if (!idle) reduce_much(rank, comm);
}

TEST_CASE("witness of a death", "[.]") {
  CHECK_THAT(try_ranks(environment().size, [](Rank& rank) { witness(rank, true); })[0], says(" lost rank 1: "));
}

// And until all paths are up.
TEST_CASE("a message to a rank that freezes", "[.]") {
  run_ranks(2, [&](Rank& rank) {
    Communicator comm{rank.options};
    int value = 7 * (1 - comm.rank());
    if (comm.rank() == 0) {
      comm.send(&value, 1, DType::i32, 1);
      std::this_thread::sleep_for(500ms);
      comm.send(&++value, 1, DType::i32, 1);
      comm.close();
      fmt::print(stderr, "closed\n");
    } else {
      comm.recv(&value, 1, DType::i32, 0);
      std::raise(SIGSTOP);
      comm.recv(&value, 1, DType::i32, 0);
    }
    if (value != 8) throw std::runtime_error{fmt::format("the message held {}", value)};
  });
}

TEST_CASE("calls until a file appears", "[.]") {
  const char* const stop_file = std::getenv("STOP_FILE");
  if (!stop_file) skip("STOP_FILE is not set");
  run_ranks(environment().size, [&](Rank& rank) {
    Communicator comm{rank.options};
    detail::Seconds longest{};
    const auto timed = [&](const Signature& call, const std::byte* in, std::byte* out, Stream) {
      const auto start = detail::Clock::now();
      comm.allreduce(in, out, call.width, call.dtype);
      longest = std::max<detail::Seconds>(longest, detail::Clock::now() - start);
    };
    int rounds = 0;
    int unready = 1;
    auto* const bytes = reinterpret_cast<std::byte*>(&unready);
    for (; unready != 0; timed(allreduce(DType::i32, Op::sum, 1), bytes, bytes, {})) {
      Script script;
      for (const std::size_t count : {100, 20'000, 3, 40'000})
        script.push_back({allreduce(DType::i32, Op::sum, count + rounds)});
      script.insert(script.begin(), rounds % 3, script[0]);  // so that no call has the payload of the one before
      play(rank, script, timed, [] {});
      fmt::print(stderr, "round {}, longest call {:.2f} s\n", ++rounds, longest.count());
      unready = access(stop_file, F_OK) != 0 || !std::ranges::all_of(comm.stats(), &PathStats::up);
    }
  });
}

TEST_CASE("child that freezes", "[.]") {
  run_ranks(environment().size, [](Rank& rank) {
    Communicator comm{rank.options};
    play_some(rank, comm, 1);
    std::this_thread::sleep_for(1s);
    raise(SIGSTOP);
    reduce_much(rank, comm);
  });
}

TEST_CASE("child that exits on failure", "[.]") {
  run_ranks(environment().size, [](Rank& rank) {
    rank.options.on_failure = OnFailure::exit;
    Communicator comm{rank.options};
    std::byte* memory = rank.engine.allocate(64).data();
    error_of([&] { comm.allreduce(memory, memory, 1, DType::f32, rank.engine.stream()); });
    rank.engine.synchronize();
    std::_Exit(0);  // where an engine would use the output
  });
}

/// Rank 0 puts more than a stopped peer's socket buffers hold, and rank 1 waits for more than that.
void flood(Rank& rank, const std::function<void()>& before, const std::function<void(Communicator&)>& after) {
  constexpr std::size_t kBytes = 16 << 20;
  rank.options.device = Device::host(), rank.options.window_bytes = kBytes, rank.options.timeout = 20s;
  Communicator comm{rank.options};
  const Contexts contexts = comm.make_contexts({.signals = 1});
  const Window window = comm.make_window(kBytes);
  const Context context{contexts.view(), 0};
  before();
  if (comm.rank() == 0) context.put(Thread{}, WorldRank{1}, window.view().at(0), window.view().at(0), kBytes);
  if (comm.rank() == 1 && !context.wait_for_more(Thread{}, Signal{0})) comm.check();
  after(comm);
}

TEST_CASE("child that is flooded", "[.]") {
  const auto errors = try_ranks(2, [](Rank& rank) { flood(rank, [] {}, [](Communicator&) {}); });
  CHECK(errors[0] == "rank 0 aborted the communicator");
}

TEST_CASE("child that exits without closing", "[.]") {
  run_ranks(environment().size, [](Rank& rank) {
    Communicator comm{rank.options};
    const std::vector<char> parting(256 << 10, 7);
    const Buffer buffer{rank, parting};
    for (const int peer : {0, 2}) comm.send(buffer.at(), parting.size(), DType::i8, peer, rank.engine.stream());
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  });
}

TEST_CASE("a rank that exits without closing loses nothing, and still relays", "[process]") {
  environment();
  const CapturedLog log;
  const harness::ReservedPort port;
  Child child{"child that exits without closing", 3, port.address()};
  std::atomic<bool> is_relay = false;
  const auto errors = try_beside(port, 3, [&](Rank& rank) {
    Communicator comm{rank.options};
    const Buffer buffer{rank, std::vector<char>(256 << 10)};
    std::this_thread::sleep_for(1s);
    comm.recv(buffer.at(), 256 << 10, DType::i8, 1, rank.engine.stream());
    expect(buffer.read() == std::vector<char>(256 << 10, 7), "its message has arrived");
    if (std::ranges::count(comm.describe(), PathKind::relayed, &PathInfo::kind) != 0)
      is_relay = true, std::this_thread::sleep_for(6s);  // past the warning
    rank.meet();
    const int peer = 2 - rank.index();
    comm.send_recv({Transfer::send(buffer.at(), 8, DType::i8, peer), Transfer::recv(buffer.at(8), 8, DType::i8, peer)},
                   rank.engine.stream());
    rank.engine.synchronize();
    comm.check();
  });
  CHECK(errors == std::vector<std::string>(2));
  CHECK(child.wait() == 0);
  CHECK(log.news() ==
        (is_relay ? "tutti[1]: warning: exiting, but still relaying for ranks that have not closed\n" : ""));
}

TEST_CASE("child that exits while a thread is in a call", "[.]") {
  run_ranks(2, [](Rank& rank) {
    rank.options.device = Device::host();
    Communicator comm{rank.options};
    std::vector<float> values(4 << 20);
    const std::jthread caller{[&] { error_of([&] { comm.allreduce(values.data(), values.data(), values.size()); }); }};
    std::this_thread::sleep_for(200ms);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  });
}

TEST_CASE("an exit does not wait for a peer to join another thread's call", "[process]") {
  environment();
  const harness::ReservedPort port;
  Child child{
      "child that exits while a thread is in a call", 2, port.address(), {"TSAN_OPTIONS=report_thread_leaks=0"}};
  const auto errors = try_beside(port, 2, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    const Communicator comm{rank.options};
    await("it hears", [&] { return !error_of([&] { comm.check(); }).empty(); });
    expect(child.wait() == 0, "the child has ended");
    comm.check();
  });
  CHECK(errors == std::vector<std::string>{"rank 1 exited during a call"});
}

TEST_CASE("child that exits from a signal's handler", "[.]") {
  run_ranks(2, [](Rank& rank) {
    rank.options.device = Device::host();
    Communicator comm{rank.options};
    std::signal(SIGALRM, [](int) { std::exit(3); });  // NOLINT(concurrency-mt-unsafe, bugprone-signal-handler)
    const std::jthread alarm{
        [caller = pthread_self()] { std::this_thread::sleep_for(100ms), pthread_kill(caller, SIGALRM); }};
    comm.barrier();
  });
}

TEST_CASE("a signal's handler may exit in the middle of a call", "[process]") {
  environment();
  const harness::ReservedPort port;
  Child child{"child that exits from a signal's handler",
              2,
              port.address(),
              {"TSAN_OPTIONS=report_signal_unsafe=0:report_thread_leaks=0"}};
  const auto errors = try_beside(port, 2, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    const Communicator comm{rank.options};
    await("it hears", [&] { return !error_of([&] { comm.check(); }).empty(); });
    expect(WEXITSTATUS(child.wait()) == 3, "the child has ended");
  });
  CHECK(errors == std::vector<std::string>{""});
}

/// All that a send can leave in its rings.
constexpr std::size_t kUnawaitedBytes = 2 * detail::kChannels * detail::kSliceBytes;

TEST_CASE("child that freezes before it receives", "[.]") {
  run_ranks(2, [](Rank& rank) {
    rank.options.algorithm = Algorithm::one_shot,
    rank.options.blocks = 1;  // a calibration would grow its socket's buffer
    Communicator comm{rank.options};
    const Buffer buffer{rank, std::vector<char>(kUnawaitedBytes)};
    std::this_thread::sleep_for(200ms), raise(SIGSTOP);
    comm.recv(buffer.at(), kUnawaitedBytes, DType::i8, 0, rank.engine.stream());
    expect(buffer.read() == std::vector<char>(kUnawaitedBytes, 7), "its message has arrived");
  });
}

TEST_CASE("a close does not return with data that only its own send buffer holds", "[process]") {
  if (environment().transport != Transport::tcp) return;
  const harness::ReservedPort port;
  Child child{"child that freezes before it receives", 2, port.address()};
  const auto errors = try_beside(port, 2, [&](Rank& rank) {
    rank.options.algorithm = Algorithm::one_shot, rank.options.blocks = 1, rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    const Buffer buffer{rank, std::vector<char>(kUnawaitedBytes, 7)};
    std::this_thread::sleep_for(1s);
    std::atomic<bool> has_thawed = false;
    const std::jthread thaw{[&] { std::this_thread::sleep_for(8s), has_thawed = true, child.signal(SIGCONT); }};
    comm.send(buffer.at(), kUnawaitedBytes, DType::i8, 1, rank.engine.stream());
    comm.close();
    expect(has_thawed, "the close has waited");
  });
  CHECK(errors == std::vector<std::string>{""});
  CHECK(child.wait() == 0);
}

TEST_CASE("a forked child gets an error from what it has inherited, and may drop it", "[process]") {
  run_ranks(2, [](Rank& rank) {
    rank.options.device = Device::host();
    std::optional<Communicator> comm{rank.options};
    std::optional window = comm->make_window(8);
    if (rank.meet(); rank.index() == 0) {
      std::fflush(nullptr);
      const pid_t child = fork();
      if (child == 0) {
        const bool refuses = error_of([&] { comm->barrier(); }).find("was forked from") != std::string::npos;
        comm->abort(), comm.reset(), window.reset();
        std::_Exit(refuses ? 0 : 1);
      }
      int status = -1;
      expect(waitpid(child, &status, 0) == child && status == 0, "the child ends well");
    }
    rank.meet();
    comm->barrier();
  });
}

TEST_CASE("an idle rank hears of a death after another has closed", "[process]") {
  environment();
  const harness::ReservedPort port;
  const Child child{"child that dies", 3, port.address()};
  const auto errors = try_beside(port, 3, [](Rank& rank) {
    if (rank.index() == 0) return witness(rank, true);
    Communicator comm{rank.options};
    play_some(rank, comm, 1);
  });
  CHECK_THAT(errors[0], says(" lost rank 1: "));
}

TEST_CASE("a killed rank fails every other, in a call or idle", "[process]") {
  const bool idle = GENERATE(false, true);
  environment();
  const harness::ReservedPort port;
  const Child child{"child that dies", 3, port.address()};
  const auto errors = try_beside(port, 3, [&](Rank& rank) { witness(rank, idle); });
  for (const std::string& error : errors) CHECK_THAT(error, says(" lost rank 1: "));
}

TEST_CASE("a frozen rank is late, not dead, and the result is exact when it thaws", "[process]") {
  environment();
  const CapturedLog log;
  const harness::ReservedPort port;
  Child child{"child that freezes", 2, port.address()};
  const std::jthread thaw{[&] {
    try {
      log.await("still waiting for rank 1 after 5 s");
      std::this_thread::sleep_for(5s);  // past the time in which a dead peer is given up
      child.signal(SIGCONT);
    } catch (const std::exception&) {
      child.signal(SIGKILL);
    }
  }};
  const auto errors = try_beside(port, 2, [&](Rank& rank) {
    Communicator comm{rank.options};
    play_some(rank, comm, 1);
    reduce_much(rank, comm);
  });
  CHECK(errors == std::vector<std::string>{""});
  CHECK(child.wait() == 0);
}

TEST_CASE("a rank that thaws hears of a failure long past, behind all that it was sent", "[process]") {
  environment();
  const harness::ReservedPort port;
  Child child{"child that is flooded", 2, port.address()};
  const auto freeze = [&] { std::this_thread::sleep_for(500ms), child.signal(SIGSTOP); };
  const auto fail_and_stay = [&](Communicator& comm) {
    std::this_thread::sleep_for(500ms), comm.abort();
    std::this_thread::sleep_for(1500ms), child.signal(SIGCONT);
    expect(child.wait() == 0, "the child has heard the cause");
  };
  CHECK(try_beside(port, 2, [&](Rank& rank) { flood(rank, freeze, fail_and_stay); }) == std::vector<std::string>{""});
}

TEST_CASE("closing does not wait for ever for a frozen peer", "[process]") {
  environment();
  const harness::ReservedPort port;
  const Child child{"child that freezes", 2, port.address()};
  const auto errors = try_beside(port, 2, [&](Rank& rank) {
    Communicator comm{rank.options};
    play_some(rank, comm, 1);
    std::this_thread::sleep_for(1500ms);
  });
  CHECK(errors == std::vector<std::string>{""});
}

TEST_CASE("OnFailure::exit ends the process before the output can be used", "[process]") {
  environment();
  const CapturedLog log;
  const harness::ReservedPort port;
  Child child{"child that exits on failure", 2, port.address()};
  const auto errors = try_beside(port, 2, [&](Rank& rank) {
    Communicator comm{rank.options};
    std::byte* memory = rank.engine.allocate(64).data();
    comm.allreduce(memory, memory, 2, DType::f32, rank.engine.stream());
    rank.engine.synchronize();
    comm.check();
  });
  const std::string cause = "ranks disagree about call 1: rank 1 called allreduce of 1 f32, rank 0 allreduce of 2 f32";
  CHECK(errors[0] == cause);
  const int status = child.wait();
  CHECK((WIFEXITED(status) && WEXITSTATUS(status) == 1));
  CHECK_THAT(log.text(), says(cause));
}

}  // namespace
}  // namespace tutti::test
