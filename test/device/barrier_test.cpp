// Barriers, fences and teams.

#include <atomic>

#include "device/rig.hpp"

namespace tutti::test {
namespace {

TEST_CASE("the second of two barriers on all contexts waits for a late rank", "[device]") {
  for (const int size : sizes({2, 4})) {
    run_ranks(size, [](Rank& rank) {
      Rig rig{rank, {.contexts = 6, .signals = 1, .barriers = 1}};
      const int late = rig.size() - 1;
      expect(rig.contexts.view().comm.paths[rig.next()] <= 3, "every connection has two contexts or more");
      const Instruction barrier{.what = Do::barrier_on_all, .fence = 0};
      if (rig.rank() != late) {
        const Results results = rig.run({barrier, barrier, {.what = Do::read, .context = 5, .signal = 0}});
        return expect(results == Results{1, 1, 1}, "the late rank had come");
      }
      rig.run({barrier});
      std::this_thread::sleep_for(200ms);
      Program program;
      for (int peer = 0; peer < late; ++peer)
        program.push_back({.what = Do::signal, .context = 5, .peer = peer, .signal = 0});
      program.push_back(barrier);
      rig.run(program);
    });
  }
}

TEST_CASE("each fence makes its data visible", "[device]") {
  const Do barrier = GENERATE(Do::barrier, Do::barrier_on_all);
  for (const int size : sizes({3})) {
    run_ranks(size, [&](Rank& rank) {
      constexpr std::size_t kBytes = 256 << 10;
      Rig rig{rank, {.contexts = 2, .barriers = 2}, 5 * kBytes};
      for (const int fence : {1, 2, 3}) {
        const bool puts = fence != 2;
        const bool gets = fence != 1;
        rig.fill(0, kBytes, 10 * fence + rig.rank());
        rig.meet();
        // The others have then arrived, so the barrier itself gives its get no time.
        if (rig.rank() == 0) std::this_thread::sleep_for(50ms);
        Program program;
        if (puts) program.push_back({.what = Do::put, .context = 1, .peer = rig.next(), .to = kBytes, .bytes = kBytes});
        if (gets)
          program.push_back({.what = Do::get, .context = 1, .peer = rig.next(), .to = 2 * kBytes, .bytes = kBytes});
        program.push_back({.what = barrier, .context = 1, .barrier = fence % 2, .fence = fence});
        // A copy of what the kernel sees at that moment.
        program.push_back({.what = Do::put, .peer = rig.rank(), .to = 3 * kBytes, .from = kBytes, .bytes = 2 * kBytes});
        program.push_back({.what = Do::flush, .context = 1});  // the next round writes the source
        rig.run(program);
        expect(!gets || rig.holds(4 * kBytes, kBytes, 10 * fence + rig.next()), "the get is visible");
        expect(!puts || rig.holds(3 * kBytes, kBytes, 10 * fence + rig.previous()), "the put is visible");
        rig.meet();
      }
    });
  }
}

TEST_CASE("the host's barrier waits for a late rank", "[threads]") {
  std::atomic<bool> came = false;
  run_ranks(3, [&](Rank& rank) {
    Communicator comm{rank.options};
    if (rank.index() == 1) std::this_thread::sleep_for(200ms), came = true;
    comm.barrier(rank.engine.stream());
    rank.engine.synchronize();
    expect(came, "it had come");
  });
}

TEST_CASE("ranks are local if their memory is mapped, and else on one rail", "[device]") {
  for (const int size : sizes({3})) {
    run_ranks(size, [](Rank& rank) {
      const Rig rig{rank, {.reach = Reach::rail}};
      const ContextsView& view = rig.contexts.view();
      const bool mapped = rig.comm.describe()[0].kind == PathKind::shm;
      expect(view.world.size == rig.size() && view.world.rank.value == rig.rank(), "the world is everyone");
      expect(view.local.size == (mapped ? rig.size() : 1) && view.rail.size == (mapped ? 1 : rig.size()), "the sizes");
      expect(view.local.to_world(view.local.rank).value == rig.rank(), "it is itself among the local ranks");
      expect(view.rail.to_world(view.rail.rank).value == rig.rank(), "and on its rail");
    });
  }
}

// For two ranks on each of two machines.
TEST_CASE("rail and local ranks are not world ranks", "[.][rail]") {
  const std::string error = try_ranks(4, [](Rank& rank) {
    Rig rig{rank, {.contexts = 2, .signals = 1, .barriers = 1, .reach = Reach::rail}};
    const ContextsView& view = rig.contexts.view();
    expect(view.local.rank.value == rig.rank() % 2 && view.rail.rank.value == rig.rank() / 2, "the team ranks");
    rig.fill(0, 100, 1 + rig.rank());
    rig.run({{.what = Do::put, .peer = 1 - rig.rank() / 2, .to = 100, .bytes = 100, .team = In::rail},
             {.what = Do::barrier_on_all, .team = In::rail},
             {.what = Do::put, .peer = 1 - rig.rank() % 2, .to = 200, .from = 100, .bytes = 100, .team = In::local},
             {.what = Do::barrier_on_all, .team = In::local}});
    expect(rig.holds(100, 100, 1 + (rig.rank() ^ 2)) && rig.holds(200, 100, 1 + (rig.rank() ^ 3)),
           "both hops were right");
    rig.meet();
    rig.run({rig.rank() == 0 ? Instruction{.what = Do::signal, .peer = 3, .signal = 0}
                             : Instruction{.what = Do::wait, .signal = 0}});
  })[0];
  CHECK_THAT(error, says("a kernel of rank 0 addressed rank 3, which is neither local nor on its rail"));
}

}  // namespace
}  // namespace tutti::test
