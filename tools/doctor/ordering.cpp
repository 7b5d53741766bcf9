#include "tools/doctor/ordering.hpp"

#include <algorithm>
#include <array>
#include <thread>

#include "lib/base/error.hpp"
#include "tools/doctor/ordering_kernel.hpp"

namespace tutti::doctor {
namespace {

constexpr std::size_t kTrialListBytes = sizeof(Trial) * detail::kMaxRanks * detail::kMaxPaths;

void run_to_end(const Trials& trials, [[maybe_unused]] harness::MockEngine& engine) {
#ifdef TUTTI_WITH_GPU
  if (engine.on_gpu()) return launch_on_gpu(trials, engine.stream()), engine.synchronize();
#endif
  std::vector<std::jthread> blocks;
  blocks.reserve(trials.count);
  for (int index = 0; index < trials.count; ++index) blocks.emplace_back(run_trial, trials, index);
}

}  // namespace

std::size_t arrivals_window_bytes(int ranks) { return slot_of(ranks, 0, 0, false) + kTrialListBytes; }

std::vector<Arrivals> watch_arrivals(Communicator& comm, harness::MockEngine& engine,
                                     const std::function<bool()>& goes_on) {
  std::array<int, detail::kMaxRanks> paths{};
  std::vector<Arrivals> all;
  for (const PathInfo& path : comm.describe())
    if (path.kind != PathKind::relayed) all.push_back({path.peer, paths.at(path.peer)++});

  // Context i takes path i. A device window lies in the same kind of memory as the streams.
  const Contexts contexts = comm.make_contexts({.contexts = detail::kMaxPaths, .signals = comm.size()});
  const Window slots = comm.make_window(slot_of(comm.size(), 0, 0, false), Memory::device);
  const Window shared = comm.make_window(kTrialListBytes);
  const std::span list{reinterpret_cast<Trial*>(shared.bytes().data()), all.size()};
  const Trials trials{contexts.view(), slots.view(), reinterpret_cast<Trial*>(shared.view().data),
                      static_cast<int>(all.size())};
  const detail::DeviceComm& made = contexts.view().comm;
  for (Arrivals& each : all)
    each.is_mapped = !detail::contains(made.proxied, each.peer),
    each.has_copy_queue = detail::contains(made.copied, each.peer);
  do {
    for (const int shift : {0, 1}) {
      std::ranges::transform(all, list.begin(), [&](const Arrivals& each) {
        return Trial{each.peer, each.path, (each.path + shift) % paths.at(each.peer)};
      });
      run_to_end(trials, engine);
      comm.check();
      for (std::size_t index = 0; const Trial& trial : list) {
        if (trial.rounds != kTrialRounds) detail::fail("the GPU did not run the test of write order");
        Arrivals& arrivals = all[index++];
        Arrivals::Count& order = trial.path == trial.signal_path ? arrivals.signals : arrivals.crossing;
        order.broken += trial.late, order.of += kTrialRounds;
        arrivals.whole_words.broken += trial.torn, arrivals.whole_words.of += kTrialRounds;
      }
    }
  } while (goes_on());
  return all;
}

}  // namespace tutti::doctor
