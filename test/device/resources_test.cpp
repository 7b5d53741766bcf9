// Making and destroying contexts and windows, and what goes wrong with them.

#include <fmt/core.h>

#include <atomic>
#include <optional>

#include "device/rig.hpp"

namespace tutti::test {
namespace {

TEST_CASE("eight contexts take as many rounds to make as one", "[threads]") {
  const auto next_call_after = [](int contexts) {
    return common_error(try_ranks(2, [&](Rank& rank) {
      rank.options.log = LogLevel::off;
      Communicator comm{rank.options};
      const Contexts made = comm.make_contexts({.contexts = contexts, .signals = 4, .barriers = 1});
      // The message of a disagreement counts the calls.
      if (rank.index() == 0) comm.make_window(1);
      comm.barrier(rank.engine.stream());
      rank.engine.synchronize();
      comm.check();
    }));
  };
  CHECK(next_call_after(1) ==
        "ranks disagree about call 3: rank 1 called barrier, rank 0 make_contexts or make_window");
  CHECK(next_call_after(8) == next_call_after(1));
}

TEST_CASE("a request that cannot be met is refused on all ranks, and takes nothing", "[threads]") {
  run_ranks(3, [](Rank& rank) {
    rank.options.window_bytes = 1 << 20;
    Communicator comm{rank.options};
    const auto refused = [](const std::function<void()>& request, const std::string& text) {
      const std::string error = error_of(request);
      expect(error.find(text) != std::string::npos, fmt::format("{:?} says {:?}", error, text));
    };
    constexpr int kMost = std::numeric_limits<int>::max();
    refused([&] { comm.make_contexts({.contexts = 9, .signals = 512}); },
            "4608 in all; the communicator has room for 4096");
    refused([&] { comm.make_contexts({kMost, kMost, kMost, kMost}); }, "has room for 4096");
    refused([&] { comm.make_contexts({.contexts = 0}); }, "expected at least one context");
    refused([&] { comm.make_contexts({.signals = 2, .counters = -1}); }, "no negative count");
    refused([&] { comm.make_contexts({.signals = rank.index() / 2}); },
            "rank 2 asked for 1 full contexts of 1 signals");
    refused([&] { comm.make_window((1 << 20) + 1); }, "there is room for 1048576. Options::window_bytes");
    refused([&] { comm.make_window(SIZE_MAX); }, "there is room for 1048576");
    refused([&] { comm.make_window(8 + rank.index()); },
            "rank 1 asked for a host window of 9 bytes, and rank 0 for a host window of 8");
    refused([&] { comm.make_window(8, rank.index() == 2 ? Memory::device : Memory::host); },
            "rank 2 asked for a device window");
    {
      std::optional kept{comm.make_window(8)};
      if (rank.index() == 1) kept.reset();
      refused([&] { comm.make_window(8); }, "expected them to have destroyed the same");
    }
    expect(comm.make_contexts({.contexts = 8, .signals = 512}).view().contexts == 8, "all stripes are free");
    expect(comm.make_window(1 << 20).bytes().size() == 1 << 20, "all windows are free");
  });
}

TEST_CASE("the room for windows is limited, and the same on all ranks", "[threads]") {
  const auto error_with = [](std::size_t on_rank_1) {
    return common_error(try_ranks(2, [&](Rank& rank) {
      if (rank.index() == 1) rank.options.window_bytes = on_rank_1;
      const Communicator comm{rank.options};
    }));
  };
  CHECK_THAT(error_with(0), says("rank 1 has window_bytes 0 and rank 0 has 4194304"));
  CHECK_THAT(error_with(SIZE_MAX), says("expected at most 2 GiB"));
}

TEST_CASE("what is destroyed is free again and starts at zero, and leaves the rest alone", "[device]") {
  for (const int size : sizes({3})) {
    run_ranks(size, [](Rank& rank) {
      constexpr std::size_t kBytes = 1 << 20;
      const Requirements large{.contexts = 2, .signals = 1000, .counters = 1, .barriers = 1};
      Rig rig{rank, large, 2 * kBytes};
      Contexts other = rig.comm.make_contexts({.signals = 1});
      for (std::uint64_t round = 1; round <= 5; ++round) {
        expect(rig.holds(0, 2 * kBytes, 0), "the window is new");
        const Program look{{.what = Do::read, .context = 1, .signal = 999},
                           {.what = Do::shadow, .context = 1, .signal = 999},
                           {.what = Do::read, .context = 1, .counter = 0}};
        expect(rig.run(look) == Results(3), "the words are new");
        rig.fill(0, kBytes, round);
        rig.meet();
        const Instruction put{.what = Do::put,
                              .context = 1,
                              .peer = rig.previous(),
                              .to = kBytes,
                              .bytes = kBytes,
                              .signal = 999,
                              .counter = 0};
        Instruction small = put;
        small.bytes = 0;
        const Results results = rig.run({small,
                                         {.what = Do::wait_for_more, .context = 1, .signal = 999},
                                         look[0],
                                         {.what = Do::barrier_on_all},
                                         put});
        expect(results[2] == 1, "the totals are new");
        // That last put is still on its way.
        {
          const auto doomed = std::tuple{std::move(rig.contexts), std::move(rig.window)};
        }
        rig.contexts = rig.comm.make_contexts(large), rig.window = rig.comm.make_window(2 * kBytes);

        std::swap(rig.contexts, other);
        rig.run({{.what = Do::signal, .peer = rig.next(), .signal = 0}, {.what = Do::wait_for_more, .signal = 0}});
        expect(rig.run({{.what = Do::read, .signal = 0}})[0] == round, "other contexts on the connection count on");
        std::swap(rig.contexts, other);
      }
    });
  }
}

TEST_CASE("a rank that closes early still relays and answers gets", "[device]") {
  for (const int size : sizes({3})) {
    run_ranks(size, [](Rank& rank) {
      Rig rig{rank, {}};
      rig.fill(0, 100, 1 + rig.rank());
      rig.meet();
      if (rig.rank() != 0) return;
      std::this_thread::sleep_for(300ms);
      rig.run({{.what = Do::get, .peer = rig.previous(), .to = 100, .bytes = 100}, {.what = Do::flush}});
      expect(rig.holds(100, 100, rig.size()), "the get was answered");
    });
  }
}

TEST_CASE("a rank closes while a second one's kernel waits for a third, which has yet to launch", "[threads]") {
  std::atomic<bool> has_closed = false;
  run_ranks(3, [&](Rank& rank) {
    rank.options.timeout = 20s;
    std::optional<Rig> rig{std::in_place, rank, Requirements{.signals = 1}};
    if (rank.options.rank == 0) {
      std::this_thread::sleep_for(300ms);
      rig.reset(), has_closed = true;
    } else if (rank.options.rank == 1) {
      await("rank 0 has closed", [&] { return has_closed.load(); }, 10s);
      rig->run({{.what = Do::signal, .peer = 2, .signal = 0}});
    } else {
      expect(rig->run({{.what = Do::wait, .signal = 0}}) == Results{1}, "the signal has come");
    }
  });
}

TEST_CASE("a rank closes another communicator while a kernel waits for what it launches next", "[threads]") {
  run_ranks(2, [&](Rank& rank) {
    rank.options.timeout = 20s;
    std::optional<Communicator> other{rank.options};
    Rig rig{rank, {.signals = 1}};
    if (rig.rank() == 1) return expect(rig.run({{.what = Do::wait, .signal = 0}}) == Results{1}, "the signal has come");
    std::this_thread::sleep_for(300ms);
    other.reset();
    rig.run({{.what = Do::signal, .peer = 1, .signal = 0}});
  });
}

/// The error of all three ranks, when rank 1 runs `step` while the others wait for a signal.
std::string error_after(const Instruction& step, const std::function<void(Rig&)>& prepare = [](Rig&) {}) {
  return common_error(try_ranks(3, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    Rig rig{rank, {.contexts = 2, .signals = 3, .counters = 4, .barriers = 1}, 1000};
    rig.fill(0, 1000, 1 + rig.rank());
    prepare(rig);
    const Program program =
        rig.rank() == 1 ? Program{step, {.what = Do::signal, .signal = 0}} : Program{{.what = Do::wait, .signal = 0}};
    const std::string error = error_of([&] { rig.run(program); });
    expect(rig.holds(0, 1000, 1 + rig.rank()), "nothing was written");
    expect(rig.rank() != 0 || rig.last_results == Results{0}, "no signal followed the failure");
    throw Error(error);
  }));
}

TEST_CASE("a bad argument fails every rank with its message, and writes nothing", "[threads]") {
  const auto [step, text] = GENERATE(table<Instruction, std::string>({
      {{.what = Do::put, .context = 2, .bytes = 8}, "used context 2, but its view has 2"},
      {{.what = Do::flush, .context = -1, .group = By::warp}, "used context -1, but its view has 2"},
      {{.what = Do::put, .peer = 3, .bytes = 8}, "used rank 3, but that team has 3"},
      {{.what = Do::get, .peer = -1, .bytes = 8, .group = By::thread}, "used rank -1, but that team has 3"},
      {{.what = Do::put, .bytes = 8, .signal = 3}, "used signal 3, but each context has 3"},
      {{.what = Do::put_value, .counter = -1}, "used counter -1, but each context has 4"},
      {{.what = Do::reset, .counter = 4}, "used counter 4, but each context has 4"},
      {{.what = Do::wait, .signal = 0, .bits = 65}, "compared 65 bits in a wait; expected 1 to 64"},
      {{.what = Do::barrier_on_all, .barrier = 1}, "used barrier 1, but each context has 1"},
      {{.what = Do::put, .to = 993, .bytes = 8}, "addressed 8 bytes at offset 993 of a window of 1000"},
      {{.what = Do::put_value, .to = 993}, "addressed 8 bytes at offset 993 of a window of 1000"},
      {{.what = Do::get, .from = SIZE_MAX, .bytes = 2},
       "addressed 2 bytes at offset 18446744073709551615 of a window of 1000"},
      {{.what = Do::put, .bytes = (1ULL << 32) + 8}, "addressed 4294967304 bytes at offset 0 of a window of 1000"},
  }));
  CHECK(error_after(step) == "a kernel of rank 1 " + text);
}

TEST_CASE("another communicator's window is refused", "[threads]") {
  const Window foreign = Communicator{{.device = environment().device}}.make_window(1000);
  const std::string error =
      error_after({.what = Do::put, .bytes = 8}, [&](Rig& rig) { rig.window_view = foreign.view(); });
  CHECK(error == "a kernel of rank 1 used a window that is not one of this communicator's");
}

TEST_CASE("a wait that nobody ends is named in a warning, and fails at the timeout", "[threads]") {
  const CapturedLog log;
  const std::string error = common_error(try_ranks(2, [&](Rank& rank) {
    Rig rig{rank, {.contexts = 2, .signals = 1, .barriers = 3}};
    if (rig.rank() == 0) rig.run({{.what = Do::barrier, .context = 1, .barrier = 2}});
    log.await("tutti[0]: warning: a kernel is still waiting for rank 1 at barrier 2 of context 1 after 5 s");
    rig.comm.set_timeout(0.1s);
    rig.run({{.what = Do::wait, .context = 1, .signal = 0}});
  }));
  CHECK_THAT(error, says("a kernel of rank 1 timed out after 0.1 s waiting for signal 0 of context 1"));
}

TEST_CASE("a rank that leaves by an exception frees the kernels that wait for it", "[threads]") {
  const std::vector errors = try_ranks(2, [](Rank& rank) {
    rank.options.log = LogLevel::off;
    Rig rig{rank, {.signals = 1}};
    if (rig.rank() == 1) throw Error("out of luck");
    const std::string error = error_of([&] { rig.run({{.what = Do::wait, .signal = 0}}); });
    expect(rig.last_results == Results{0}, "the wait said that it had failed");
    throw Error(error);
  });
  CHECK(errors == std::vector<std::string>{"rank 1 aborted the communicator", "out of luck"});
}

}  // namespace
}  // namespace tutti::test
