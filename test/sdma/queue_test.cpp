// What is particular to SDMA queues. TUTTI_THUNK names the stand-in.

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "device/rig.hpp"
#include "sdma/packets.hpp"

namespace tutti::test {
namespace {

using detail::sdma::kLongestCopy;

/// One of the stand-in's variables, for a while.
class StandInSetting {
 public:
  StandInSetting(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~StandInSetting() { unsetenv(name_); }
  StandInSetting(const StandInSetting&) = delete;
  StandInSetting& operator=(const StandInSetting&) = delete;

 private:
  const char* name_;
};

std::size_t live_objects() {
  void* const stand_in = dlopen(environment().thunk.c_str(), RTLD_NOW);
  return reinterpret_cast<std::size_t (*)()>(dlsym(stand_in, "softsdma_live_objects"))();
}

bool has_queue(const Rig& rig, int peer) {
  const detail::DeviceComm& comm = rig.contexts.view().comm;
  return comm.copies_by_sdma && detail::contains(comm.copied, peer);
}

/// How many packets the engine has run.
std::uint64_t packets_to(const Rig& rig, int peer) {
  return std::atomic_ref{*rig.contexts.view().comm.done_word(peer, 0)}.load();
}

/// Every rank puts to every other, with a signal, and checks what it gets.
void exchange(Rig& rig) {
  constexpr std::size_t kBytes = 50'001;
  rig.fill(0, kBytes, 1 + rig.rank());
  Program program;
  for (int peer = 0; peer < rig.size(); ++peer)
    program.push_back({.what = Do::put, .peer = peer, .to = (1 + rig.rank()) * kBytes, .bytes = kBytes, .signal = 0});
  program.push_back({.what = Do::barrier});
  program.push_back({.what = Do::read, .signal = 0});
  expect(std::cmp_equal(rig.run(program).back(), rig.size()), "all signals have come before the barrier's");
  for (int peer = 0; peer < rig.size(); ++peer)
    expect(rig.holds((1 + peer) * kBytes, kBytes, 1 + peer), "each put has landed");
}

TEST_CASE("packets have AMD's layout", "[packets]") {
  using Dwords = std::array<std::uint32_t, 8>;
  auto* const to = std::bit_cast<std::byte*>(std::uint64_t{0x7f12'3456'789a});
  auto* const from = std::bit_cast<std::byte*>(std::uint64_t{0x7e00'0000'0001});
  CHECK(std::bit_cast<Dwords>(detail::sdma::copy_packet(to, from, 4096)) ==
        Dwords{0, 1, 4095, 0, 1, 0x7e00, 0x3456'789a, 0x7f12});
  CHECK(std::bit_cast<Dwords>(
            detail::sdma::add_packet(reinterpret_cast<std::uint64_t*>(to + 6), 0xaaaa'bbbb'cccc'dddd)) ==
        Dwords{0x5e00'000a, 0x3456'78a0, 0x7f12, 0xcccc'dddd, 0xaaaa'bbbb, 0, 0, 0});
}

TEST_CASE("the stand-in refuses malformed packets", "[packets]") {
  const auto [dwords, why] = GENERATE(table<std::vector<std::uint32_t>, std::string>({
      {{2}, "unknown"},
      {{1, 7, 0, 8, 0, 16}, "runs past"},
      {{0x401, 7, 0, 8, 0, 16, 0}, "not plain and linear"},
      {{1, 1 << 22, 0, 8, 0, 16, 1}, "more than 22 bits"},
      {{1, 8, 0, 8, 0, 16, 0}, "overlaps"},
      {{1, 7, 0, 0, 0, 16, 0}, "no address"},
      {{0x1e00'000a, 8, 0, 1, 0, 0, 0, 0}, "64 bits"},
      {{0x5e00'000a, 4, 0, 1, 0, 0, 0, 0}, "not aligned"},
  }));
  CHECK_THROWS_WITH(softsdma::parse(dwords), says(why));
}

TEST_CASE("a put is split at the engine's limit, and a small one takes no packet", "[sdma]") {
  run_ranks(2, [](Rank& rank) {
    constexpr std::size_t kRoom = 2 * kLongestCopy + 9;
    rank.options.window_bytes = 5 * kRoom, rank.options.copy_threshold = 1000;
    Rig rig{rank, {.signals = 1}, 2 * kRoom};
    const int peer = rig.next();
    // With a signal and the packet that says that they are done.
    for (const auto& [bytes, packets] : std::vector<std::pair<std::size_t, std::uint64_t>>{
             {999, 0}, {1000, 3}, {kLongestCopy, 3}, {kLongestCopy + 1, 4}, {2 * kLongestCopy + 1, 5}}) {
      const std::uint64_t before = packets_to(rig, peer);
      rig.fill(1, bytes, bytes + rig.rank()), rig.fill(kRoom, kRoom, 0);
      rig.meet();
      rig.run({{.what = Do::put, .peer = peer, .to = kRoom + 3, .from = 1, .bytes = bytes, .signal = 0},
               {.what = Do::wait_for_more, .signal = 0},
               {.what = Do::flush}});
      expect(rig.holds(kRoom + 3, bytes, bytes + peer) && rig.holds(kRoom + 3 + bytes, 5, 0),
             "it has landed, and no more");
      expect(packets_to(rig, peer) - before == packets, fmt::format("{} bytes take {} packets", bytes, packets));
    }
  });
  CHECK(live_objects() == 0);
}

TEST_CASE("many blocks and contexts fill a slow engine's queue, lap after lap", "[sdma]") {
  const StandInSetting lag{"SOFTSDMA_LAG_US", "100000"};
  run_ranks(2, [](Rank& rank) {
    constexpr int kBlocks = 6;
    constexpr std::size_t kPuts = 400;
    constexpr std::size_t kBytes = 37;
    constexpr std::size_t kAll = kBlocks * kPuts * kBytes;
    rank.options.copy_threshold = 1;
    Rig rig{rank, {.contexts = 3, .signals = 1, .counters = 1}};
    rig.fill(0, kAll, 1 + rig.rank());
    std::vector<Program> programs(kBlocks);
    for (std::size_t put = 0; put < kBlocks * kPuts; ++put)
      programs[put % kBlocks].push_back({.what = Do::put,
                                         .context = static_cast<int>(put % 3),
                                         .peer = rig.next(),
                                         .to = kAll + put * kBytes,
                                         .from = put * kBytes,
                                         .bytes = kBytes,
                                         .signal = 0,
                                         .counter = put % 5 == 0 ? Instruction::kNone : 0});
    for (int block = 0; block < kBlocks; ++block)
      programs[block].push_back({.what = Do::wait, .context = block % 3, .signal = 0, .value = 2 * kPuts});
    rig.run_blocks(programs);
    expect(rig.holds(kAll, kAll, 1 + rig.next()), "every put has landed");
    expect(rig.run({{.what = Do::flush}, {.what = Do::read, .counter = 0}}).back() == 2 * kPuts * 4 / 5, "the counter");
    expect(packets_to(rig, rig.next()) > 4 * 2048, "the ring has wrapped");
  });
}

TEST_CASE("puts that are still queued land before their memory is given out again, and before closing ends", "[sdma]") {
  const StandInSetting lag{"SOFTSDMA_LAG_US", "200000"};
  run_ranks(2, [](Rank& rank) {
    constexpr std::size_t kBytes = 4096;
    rank.options.copy_threshold = 1;
    std::optional<Rig> rig{std::in_place, rank, Requirements{.signals = 1}};
    rig->fill(0, kBytes, 7);
    for (int round = 0; round < 3; ++round) {
      rig->device_window.reset();
      rig->device_window = rig->comm.make_window(kBytes, Memory::device);
      std::this_thread::sleep_for(200ms);
      rig->run({{.what = Do::get, .peer = rank.index(), .to = kBytes, .bytes = kBytes, .device = Ends::from}});
      expect(rig->holds(kBytes, kBytes, 0), "the new window is zero");
      rank.meet();
      rig->run({{.what = Do::put, .peer = rig->next(), .bytes = kBytes, .device = Ends::to}});
    }
    if (rank.index() == 0)
      return rig->run({{.what = Do::put, .peer = 1, .to = kBytes, .bytes = kBytes, .signal = 0}}), rig.reset();
    rig->comm.set_timeout(20s);
    rig->run({{.what = Do::wait, .signal = 0}});
    expect(rig->holds(kBytes, kBytes, 7), "the last put has landed");
  });
}

TEST_CASE("an abort frees kernels that wait for room in a queue, or for their turn", "[sdma]") {
  const StandInSetting lag{"SOFTSDMA_LAG_US", "1000000"};
  const std::vector errors = try_ranks(2, [](Rank& rank) {
    rank.options.copy_threshold = 1, rank.options.log = LogLevel::off;
    Rig rig{rank, {.signals = 1}};
    rank.meet();
    if (rank.index() == 1) return std::this_thread::sleep_for(200ms), rig.comm.abort();
    rig.run_blocks(std::vector(4, Program(2000, {.what = Do::put, .peer = 1, .to = 8, .bytes = 8, .signal = 0})));
  });
  CHECK_THAT(errors[0], says("rank 1"));
  CHECK(live_objects() == 0);
}

TEST_CASE("a peer that gets no queue keeps stores, beside those that get one", "[sdma]") {
  const StandInSetting queues{"SOFTSDMA_QUEUES", "2"};  // of each kind
  const CapturedLog log;
  std::atomic<int> made = 0;
  run_ranks(3, [&](Rank& rank) {
    rank.options.copy_threshold = 1000;
    Rig rig{rank, {.signals = 1, .barriers = 1}};
    made += has_queue(rig, rig.next()) + has_queue(rig, rig.previous());
    exchange(rig);
  });
  CHECK(made == 4);
  CHECK_THAT(log.text(), says("get no SDMA queue, so kernels store them: the thunk cannot create a queue"));
  CHECK(live_objects() == 0);
}

TEST_CASE("set-up names what is wrong with a thunk or an engine, and puts still work", "[sdma]") {
  const auto [thunk, defect, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"", "stuck", "a trial copy did not end"},
      {"", "no-atomics", "a trial copy did not end"},
      {"", "short-atomics", "a trial copy came out wrong"},
      {"", "short-copies", "a trial copy came out wrong"},
      {"/no/such/library", "", "the thunk cannot be loaded"},
      {"libm.so.6", "", "libm.so.6 is no thunk"},
  }));
  const StandInSetting setting{"SOFTSDMA_DEFECT", defect.c_str()};
  const CapturedLog log;
  run_ranks(2, [library = thunk](Rank& rank) {
    rank.options.copy_threshold = 1000;
    if (!library.empty()) rank.options.thunk = library;
    Rig rig{rank, {.signals = 1, .barriers = 1}};
    expect(!has_queue(rig, rig.next()), "it has no queue");
    exchange(rig);
  });
  CHECK_THAT(log.text(), says(cause));
  CHECK(live_objects() == 0);
}

}  // namespace
}  // namespace tutti::test
