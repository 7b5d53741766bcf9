// The harness's scripts, on communicators of their own and on splits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "support/fixture.hpp"
#include "tools/harness/script.hpp"

namespace tutti::test {

using detail::Collective, detail::Signature;
using harness::allgather, harness::allreduce, harness::Caller, harness::kWidthWithSpecials;
using harness::play, harness::random_script, harness::Script, harness::Step;

/// Makes a communicator with the rank's options, and plays on that.
inline void play(Rank& rank, const Script& script) {
  Communicator comm{rank.options};
  play(rank, script, comm);
}

/// Plays a random script for a rank that may be in a split, or in none, in which case it only keeps the others company.
inline void play_in(Rank& rank, std::optional<Communicator>& split, std::uint64_t seed, std::size_t calls,
                    std::size_t most_bytes) {
  Rank member{{.rank = split ? split->rank() : 0, .size = split ? split->size() : 1}, rank.engine, rank.meet};
  if (split) return play(member, random_script(seed, member, calls, most_bytes), *split);
  play(member, {}, {}, [] {});
}

/// Enough to show that a communicator with the rank's options works.
inline void play_some(Rank& rank) { play(rank, random_script(3, rank, 5, 1 << 16)); }

}  // namespace tutti::test
