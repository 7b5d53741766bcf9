// The device API on fabrics of a given shape, and through failover.

#include "device/rig.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

using softnic::Cut;

TEST_CASE("four contexts take turns on three connections", "[device]") {
  run_on(softnic::roce_rails(2, 3), 2, [](Rank& rank) {
    constexpr std::size_t kBytes = 100'000;
    Rig rig{rank, {.contexts = 4, .signals = 1}};
    rig.fill(0, kBytes, 1 + rig.rank());
    for (int context = 0; context < 4; ++context) {
      const std::size_t to = (context + 1) * kBytes;
      rig.run({{.what = Do::put, .context = context, .peer = rig.next(), .to = to, .bytes = kBytes, .signal = 0},
               {.what = Do::flush, .context = context},
               {.what = Do::wait, .context = context, .signal = 0}});
      expect(rig.holds(to, kBytes, 1 + rig.next()), "the data has arrived");
    }
    std::vector<std::size_t> puts;
    for (const PathStats& path : rig.comm.stats()) puts.push_back(path.bytes / kBytes);
    expect(puts == std::vector<std::size_t>{2, 1, 1}, "the fourth shares the first's");
  });
}

TEST_CASE("a large put goes in slices", "[device]") {
  run_on(softnic::roce_rails(2, 1), 2, [](Rank& rank) {
    constexpr std::size_t kBytes = (5 << 20) + 1;
    rank.options.window_bytes = 12 << 20;
    Rig rig{rank, {.signals = 1}, 2 * kBytes};
    rig.fill(0, kBytes, 1 + rig.rank());
    rig.run({{.what = Do::put, .peer = rig.next(), .to = kBytes, .bytes = kBytes, .signal = 0},
             {.what = Do::flush},
             {.what = Do::wait, .signal = 0}});
    expect(rig.holds(kBytes, kBytes, 1 + rig.next()), "all of it has arrived");
    expect(rig.comm.stats()[0].writes > 20, "it was cut");
  });
}

TEST_CASE("commands survive failover and nothing lands twice", "[device]") {
  const auto [hardware, size, peer, devices] = GENERATE(
      table<Hardware, int, int, Strings>({{softnic::roce_rails(2, 2), 2, 1, {"node1_hca0"}},
                                          {softnic::spark_ring(4), 4, 1, {"node0_rocep1s0f0", "node0_roceP2p1s0f0"}},
                                          {softnic::spark_ring(4), 4, 2, {"node0_rocep1s0f0", "node0_roceP2p1s0f0"}}}));
  const Cut how = GENERATE(Cut::clean, Cut::acks_lost, Cut::writes_linger);
  CAPTURE(size, peer, how);
  run_on(hardware, size, [&devices = devices, peer = peer, how](Rank& rank) {
    constexpr std::size_t kBytes = 100'000;
    rank.options.log = LogLevel::error;
    Rig rig{rank, {.signals = 1, .counters = 1}};
    rig.fill(0, kBytes, 1 + rig.rank());
    rig.meet();
    rank.meet();
    if (rig.rank() == 0) {
      for (const std::string& device : devices) softnic::cut_cable(device, how);
      const Results results = rig.run({
          {.what = Do::put, .peer = peer, .to = kBytes, .bytes = kBytes},
          {.what = Do::put, .peer = peer, .to = 2 * kBytes, .bytes = kBytes, .signal = 0, .counter = 0, .value = 2},
          {.what = Do::put, .peer = peer, .to = 3 * kBytes, .bytes = kBytes, .signal = 0, .counter = 0, .value = 3},
          {.what = Do::flush},
          {.what = Do::get, .peer = peer, .to = kBytes, .bytes = kBytes},
          {.what = Do::flush},
          {.what = Do::read, .counter = 0},
      });
      expect(results.back() == 2 && rig.holds(kBytes, kBytes, 1 + peer), "each was counted once, and the get arrived");
    } else if (rig.rank() == peer) {
      rig.run({{.what = Do::wait, .signal = 0, .value = 5}});
      for (const std::size_t at : {kBytes, 2 * kBytes, 3 * kBytes})
        expect(rig.holds(at, kBytes, 1), "the data has arrived");
      rig.fill(kBytes, 3 * kBytes, 0);
    }
    rig.meet();
    if (rig.rank() != peer) return;
    expect(rig.holds(kBytes, 3 * kBytes, 0), "what was signalled was not written again");
    expect(rig.run({{.what = Do::read, .signal = 0}})[0] == 5, "the signal is exact");
  });
}

}  // namespace
}  // namespace tutti::test
