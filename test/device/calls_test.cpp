// Puts, gets, signals and counters.

#include <algorithm>
#include <cstring>

#include "device/rig.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kHalf = 512 << 10;

TEST_CASE("a put lands at its offset on each context, with its signal and its counter", "[device]") {
  const By group = GENERATE(By::thread, By::warp, By::block);
  for (const int size : sizes({1, 2, 4})) {
    run_ranks(size, [&](Rank& rank) {
      Rig rig{rank, {.contexts = 4, .signals = 2, .counters = 2}};
      for (int context = 0; const std::size_t bytes : {1, 4099, 0, 300'001}) {
        const std::size_t from = 1 + 5 * context;
        const std::size_t to = kHalf + 16 + 7 * context;
        rig.fill(from, bytes, 1 + rig.rank() + 10 * context);
        rig.fill(kHalf, kHalf, 0);
        rig.meet();
        const Results results = rig.run({
            {.what = Do::put,
             .context = context,
             .peer = rig.next(),
             .to = to,
             .from = from,
             .bytes = bytes,
             .signal = 1,
             .counter = 0,
             .value = 5,
             .group = group},
            {.what = Do::wait, .context = context, .signal = 1, .value = 5, .group = group},
            {.what = Do::wait, .context = context, .counter = 0, .group = group},
            {.what = Do::read, .context = context, .signal = 1, .group = group},
            {.what = Do::read, .context = context, .counter = 0, .group = group},
            {.what = Do::read, .context = context, .signal = 0, .group = group},
            {.what = Do::read, .context = context, .counter = 1, .group = group},
        });
        expect(results == Results{1, 1, 1, 5, 1, 0, 0}, "the words are exact");
        expect(rig.holds(to, bytes, 1 + rig.previous() + 10 * context), "the data has arrived");
        expect(rig.holds(kHalf, to - kHalf, 0) && rig.holds(to + bytes, 256, 0), "nothing else has changed");
        ++context;
      }
    });
  }
}

TEST_CASE("a value needs no window at its source", "[device]") {
  for (const int size : sizes({3})) {
    run_ranks(size, [](Rank& rank) {
      Rig rig{rank, {.contexts = 3, .signals = 1, .counters = 1}};
      std::ranges::fill(rig.window.bytes(), std::byte{0xff});
      rig.meet();
      for (int context = 0; context < 3; ++context) {
        const std::size_t to = 32 * context + 3;
        rig.run({
            {.what = Do::put_value, .context = context, .peer = rig.previous(), .to = to, .bytes = 2, .value = 0xabcd},
            {.what = Do::put_value,
             .context = context,
             .peer = rig.previous(),
             .to = to + 8,
             .signal = 0,
             .counter = 0,
             .value = 0x1122'3344'5566'7700U + rig.rank()},
            {.what = Do::wait, .context = context, .signal = 0},
            {.what = Do::wait, .context = context, .counter = 0},
        });
        Results values(3);
        std::memcpy(values.data(), &rig.window.bytes()[to], 24);
        expect(values == Results{~0xffffULL | 0xabcd, 0x1122'3344'5566'7700U + rig.next(), ~0ULL},
               "both values have their own width");
      }
    });
  }
}

TEST_CASE("a get has arrived after a flush, and sees the puts before it", "[device]") {
  const By group = GENERATE(By::thread, By::block);
  for (const int size : sizes({2, 4})) {
    run_ranks(size, [&](Rank& rank) {
      constexpr std::size_t kBytes = 100'003;
      Rig rig{rank, {.contexts = 2}};
      rig.fill(1, kBytes, 1 + rig.rank());
      rig.meet();
      const int peer = rig.previous();
      rig.run({
          {.what = Do::get, .context = 1, .peer = peer, .to = kHalf + 2, .from = 1, .bytes = kBytes, .group = group},
          {.what = Do::put, .context = 1, .peer = peer, .to = 2 * kBytes, .from = 1, .bytes = kBytes, .group = group},
          {.what = Do::get,
           .context = 1,
           .peer = peer,
           .to = kHalf + 2 * kBytes,
           .from = 2 * kBytes,
           .bytes = kBytes,
           .group = group},
          {.what = Do::flush, .context = 1, .group = group},
      });
      expect(rig.holds(kHalf + 2, kBytes, 1 + peer), "the peer's data has arrived");
      expect(rig.holds(kHalf + 2 * kBytes, kBytes, 1 + rig.rank()), "this rank's own has come back");
    });
  }
}

TEST_CASE("every context has a stripe of its own, as each peer sees it", "[device]") {
  for (const int size : sizes({4})) {
    run_ranks(size, [](Rank& rank) {
      constexpr int kContexts = 5;
      Rig rig{rank, {.contexts = kContexts, .signals = 2, .counters = 1}};
      Program look;
      for (int context = 0; context < kContexts; ++context)
        for (const int signal : {0, 1}) look.push_back({.what = Do::read, .context = context, .signal = signal});
      Results expected(look.size());
      for (const int context : {1, 4, 0, 3, 2}) {
        // Each sender has a digit of its own.
        Program program;
        for (int peer = 0; peer < rig.size(); ++peer) {
          program.push_back({.what = Do::signal,
                             .context = context,
                             .peer = peer,
                             .signal = 1,
                             .value = (context + 1U) << 4 * rig.rank()});
          expected[2 * context + 1] += (context + 1U) << 4 * peer;
        }
        program.push_back({.what = Do::wait, .context = context, .signal = 1, .value = expected[2 * context + 1]});
        rig.run(program);
        expect(rig.run(look) == expected, "only that context's signal has moved");
        rig.meet();
      }
    });
  }
}

TEST_CASE("six blocks share three contexts, with more commands than a queue holds", "[device]") {
  for (const int size : sizes({2, 3})) {
    run_ranks(size, [](Rank& rank) {
      constexpr std::size_t kPuts = 2 * detail::kQueueCommands + 9;
      constexpr std::size_t kBytes = 24;
      Rig rig{rank, {.contexts = 3, .signals = 1, .counters = 1}};
      rig.fill(0, 6 * kPuts * kBytes, 1 + rig.rank());
      std::vector<Program> programs(6);
      for (int block = 0; block < 6; ++block) {
        const int context = block % 3;
        for (std::size_t put = 0; put < kPuts; ++put) {
          const std::size_t at = (block * kPuts + put) * kBytes;
          programs[block].push_back({.what = Do::put,
                                     .context = context,
                                     .peer = rig.previous(),
                                     .to = kHalf + at,
                                     .from = at,
                                     .bytes = kBytes,
                                     .signal = 0,
                                     .counter = 0,
                                     .group = static_cast<By>(put % 3)});
        }
        programs[block].push_back({.what = Do::wait, .context = context, .signal = 0, .value = 2 * kPuts});
        programs[block].push_back({.what = Do::flush, .context = context});
      }
      rig.run_blocks(programs);
      expect(rig.holds(kHalf, 6 * kPuts * kBytes, 1 + rig.next()), "every put has landed");
      for (int context = 0; context < 3; ++context)
        expect(rig.run({{.what = Do::read, .context = context, .signal = 0},
                        {.what = Do::read, .context = context, .counter = 0}}) == Results(2, 2 * kPuts),
               "none was lost or counted twice");
    });
  }
}

TEST_CASE("the shadow outlives its kernel, and a reset starts again from zero", "[device]") {
  for (const int size : sizes({2})) {
    run_ranks(size, [](Rank& rank) {
      Rig rig{rank, {.signals = 1}};
      const Program look{{.what = Do::read, .signal = 0}, {.what = Do::shadow, .signal = 0}};
      for (const std::uint64_t total : {3, 6, 9, 3}) {
        if (rig.rank() == 0) std::this_thread::sleep_for(20ms);  // so that a wait that ends early shows
        rig.run({{.what = Do::signal, .peer = rig.next(), .signal = 0, .value = 3},
                 {.what = Do::wait_for_more, .signal = 0, .value = 3}});
        expect(rig.run(look) == Results{total, total}, "the shadow has kept up");
        if (total == 9) rig.run({{.what = Do::reset, .signal = 0}});
        rig.meet();
      }
    });
  }
}

TEST_CASE("waits compare values that have wrapped", "[device]") {
  const int bits = GENERATE(8, 64);
  for (const int size : sizes({2})) {
    run_ranks(size, [&](Rank& rank) {
      Rig rig{rank, {.signals = 1}};
      const std::uint64_t step = (std::uint64_t{3} << (bits - 3)) + 1;
      for (std::uint64_t round = 1; round <= 6; ++round) {
        if (rig.rank() == 0) std::this_thread::sleep_for(10ms);
        const std::uint64_t low_bits = round * step << (64 - bits) >> (64 - bits);
        const Results results = rig.run({{.what = Do::signal, .peer = rig.next(), .signal = 0, .value = step},
                                         {.what = Do::wait, .signal = 0, .value = low_bits, .bits = bits},
                                         {.what = Do::read, .signal = 0}});
        expect(results.back() == round * step, "the wait lasted until the signal");
        rig.meet();
      }
    });
  }
}

}  // namespace
}  // namespace tutti::test
