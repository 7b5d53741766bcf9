// The kernel that tests what tutti assumes of hardware, where the collectives run: on the GPU, or in host threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/device.hpp"
#include "tutti/stream.hpp"

namespace tutti::doctor {

inline constexpr std::uint32_t kTrialBytes = 16 << 10;  // as much as a piece of a stream
inline constexpr int kTrialRounds = 32;

/// One block's work. It exchanges puts in lockstep with its counterpart at the peer.
struct Trial {
  int peer, path;
  /// If this is another path, each signal waits for its put's acknowledgement.
  int signal_path;
  /// Rounds: all, those in which the block saw half a word, and those in which the signal came before the data.
  int rounds = 0, torn = 0, late = 0;
};

struct Trials {
  ContextsView contexts;  // one for each path, with a signal for each rank
  WindowView window;
  Trial* list;
  int count;
};

/// A source and a target for even rounds, and the same for odd ones.
TUTTI_DEVICE std::size_t slot_of(int rank, int path, int round, bool is_target) {
  return ((((std::size_t{detail::kMaxPaths} * rank) + path) * 2 + round % 2) * 2 + is_target) * kTrialBytes;
}

/// Whether the block finds `is_right` of each word of a slot. The last are likeliest to be late, and are read first.
template <class Test>
TUTTI_DEVICE bool all_words(const std::byte* slot, Test is_right) {
  const auto* const words = reinterpret_cast<const std::uint64_t*>(slot);
  bool right = true;
  for (std::uint32_t at = Block::thread(); at < kTrialBytes / sizeof *words; at += Block::threads())
    right &= is_right(detail::Native::load_relaxed(words + (kTrialBytes / sizeof *words - 1 - at)));
  return Block::all(right);
}

/// A round's words repeat one byte, so that a mix of two rounds shows. A slot is used again two rounds later, which is
/// after the signal that its reader sends once it has checked it.
TUTTI_DEVICE void run_trial(const Trials& trials, int index) {
  constexpr std::uint64_t kEachByte = 0x0101'0101'0101'0101;
  constexpr std::uint64_t kMostScans = 4096;  // then `wait_for_more` takes over, which notices a failure
  Trial trial = trials.list[index];
  const int rank = trials.contexts.world.rank.value;
  const Context data{trials.contexts, trial.path};
  const Context signals{trials.contexts, trial.signal_path};
  const WorldRank peer{trial.peer};
  const Signal arrival{trial.peer};
  const bool is_crossed = trial.path != trial.signal_path;

  for (int round = 0; round < kTrialRounds; ++round) {
    const std::uint64_t word = (round + 1) * kEachByte;
    const std::size_t source = slot_of(trial.peer, trial.path, round, false);
    const std::byte* const target = trials.window.data + slot_of(trial.peer, trial.path, round, true);
    for (std::uint32_t at = Block::thread(); at < kTrialBytes / sizeof word; at += Block::threads())
      reinterpret_cast<std::uint64_t*>(trials.window.data + source)[at] = word;
    data.put(Block{}, peer, trials.window.at(slot_of(rank, trial.path, round, true)), trials.window.at(source),
             kTrialBytes, is_crossed ? Add{} : Add{Signal{rank}});
    if (is_crossed && !data.flush(Block{})) return;
    if (is_crossed) signals.signal(Block{}, peer, Signal{rank});

    bool whole = true;
    const std::uint64_t earlier = signals.shadow(Block{}, arrival);
    // A scan gives late data time to land, so half the rounds watch only the signal.
    for (std::uint64_t scans = 1; round % 4 < 2 && scans < kMostScans && signals.read(Block{}, arrival) == earlier;
         ++scans) {
      whole &= all_words(target, [](std::uint64_t seen) { return seen == (seen & 0xff) * kEachByte; });
      detail::Native::relax(scans);
    }
    if (!signals.wait_for_more(Block{}, arrival)) return;
    ++trial.rounds, trial.torn += !whole;
    trial.late += !all_words(target, [=](std::uint64_t seen) { return seen == word; });
  }
  if (Block::thread() == 0) trials.list[index] = trial;
}

void launch_on_gpu(const Trials& trials, Stream stream);

}  // namespace tutti::doctor
