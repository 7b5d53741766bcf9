// Device windows, and the copy engine.

#include "device/rig.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kOddBytes = 200'003;

TEST_CASE("puts and gets go between host and device windows in every direction", "[device]") {
  const std::size_t threshold = GENERATE(0, 1024);
  for (const int size : sizes({1, 3})) {
    run_ranks(size, [&](Rank& rank) {
      rank.options.copy_threshold = threshold;
      Rig rig{rank, {.signals = 1}};
      const Instruction arrived{.what = Do::wait_for_more, .signal = 0};
      for (int round = 1; round <= 2; ++round) {
        rig.device_window.reset();
        rig.device_window = rig.comm.make_window(3 * kOddBytes, Memory::device);
        expect(rig.device_window->bytes().empty(), "the host has no span of it");
        rig.fill(0, 4 * kOddBytes, 10 * round + rig.rank());
        const int peer = rig.next();
        rig.meet();
        rig.run({
            {.what = Do::get,
             .peer = rig.rank(),
             .to = 3 * kOddBytes,
             .from = kOddBytes,
             .bytes = kOddBytes,
             .device = Ends::from},
            {.what = Do::put, .peer = peer, .bytes = kOddBytes, .signal = 0, .device = Ends::to},
            arrived,
        });
        expect(rig.holds(3 * kOddBytes, kOddBytes, 0), "a device window starts at zero");
        rig.meet();
        rig.run({
            {.what = Do::put, .peer = peer, .to = kOddBytes, .bytes = kOddBytes, .signal = 0, .device = Ends::both},
            arrived,
            {.what = Do::put,
             .peer = peer,
             .to = kOddBytes,
             .from = kOddBytes,
             .bytes = kOddBytes,
             .signal = 0,
             .device = Ends::from},
            arrived,
            {.what = Do::get, .peer = peer, .to = 2 * kOddBytes, .bytes = kOddBytes, .device = Ends::from},
            {.what = Do::flush},
        });
        expect(rig.holds(kOddBytes, kOddBytes, 10 * round + (rig.rank() + 3 * size - 3) % size),
               "it has come three hops");
        expect(rig.holds(2 * kOddBytes, kOddBytes, 10 * round + rig.rank()), "this rank's own has come back");
        rig.meet();
      }
    });
  }
}

TEST_CASE("nothing overtakes a large put, which takes the copy engine to a mapped peer", "[device]") {
  for (const int size : sizes({3})) {
    run_ranks(size, [](Rank& rank) {
      rank.options.copy_threshold = kOddBytes;
      Rig rig{rank, {.signals = 1, .counters = 1, .barriers = 1}};
      const int peer = rig.next();
      const Instruction arrived{.what = Do::wait_for_more, .signal = 0};
      // A copy of what the kernel sees at that moment.
      const Instruction look{
          .what = Do::put, .peer = rig.rank(), .to = 2 * kOddBytes, .from = kOddBytes, .bytes = kOddBytes};
      const Instruction small{.what = Do::put, .peer = peer, .to = 3 * kOddBytes, .bytes = kOddBytes - 1, .signal = 0};
      const Program followers[] = {
          {{.what = Do::signal, .peer = peer, .signal = 0}, arrived, look},
          {small, arrived, look},
          {{.what = Do::barrier, .fence = 1}, look},
          {{.what = Do::get, .peer = peer, .to = 2 * kOddBytes, .from = kOddBytes, .bytes = kOddBytes},
           {.what = Do::flush}},
      };
      std::uint64_t puts = 0;
      for (int round = 0; round < 12; ++round) {
        Program program = followers[round % 4];
        const int author = program[0].what == Do::get ? rig.rank() : rig.previous();
        program.insert(program.begin(),
                       {.what = Do::put, .peer = peer, .to = kOddBytes, .bytes = kOddBytes, .counter = 0});
        program.push_back({.what = Do::wait, .counter = 0, .value = ++puts});
        program.push_back({.what = Do::flush});  // the small put reads the same source
        rig.fill(0, kOddBytes, 10 * puts + rig.rank());
        rig.meet();
        rig.run(program);
        expect(rig.holds(2 * kOddBytes, kOddBytes, 10 * puts + author), "the put had landed");
      }
      const std::vector paths = rig.comm.describe();
      const auto path = std::ranges::find(paths, peer, &PathInfo::peer);
      const detail::DeviceComm& comm = rig.contexts.view().comm;
      if (!rank.options.thunk.empty())
        expect(comm.copies_by_sdma && detail::contains(comm.copied, peer), "it has an SDMA queue");
      else if (path->kind == PathKind::shm && rank.options.device.platform != Device::Platform::hip)
        expect(rig.comm.stats()[path - paths.begin()].bytes == puts * kOddBytes,
               "the engine took those, and no others");
    });
  }
}

}  // namespace
}  // namespace tutti::test
