// Lists of calls that run back to back, with every byte around them checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "lib/communicator/signature.hpp"
#include "tools/harness/calls.hpp"
#include "tools/harness/mock_engine.hpp"
#include "tools/harness/threads.hpp"

namespace tutti::harness {

using detail::Collective;
using detail::Signature;

struct Rank {
  int index() const { return options.rank; }

  Options options;
  MockEngine& engine;
  const Meet& meet;
};

/// One call. Each rank picks its own alignments and placement, as real ranks may.
struct Step {
  Signature call;
  std::size_t in_offset = 0, out_offset = 0;  // in bytes, from an aligned address
  bool in_place = false;
  std::vector<std::size_t> counts{};  // of an allgatherv
};
using Script = std::vector<Step>;

/// Rows of whole packs on every platform. Only they, and those of under 8, hold NaNs, infinities and subnormals.
inline constexpr std::size_t kWidthWithSpecials = 64;

inline Signature allreduce(DType dtype, Op op, std::size_t count) {
  return {Collective::allreduce, dtype, op, 1, count};
}
inline Signature allgather(DType dtype, std::size_t rows, std::size_t width) {
  return {Collective::allgather, dtype, Op::sum, rows, width};
}

/// Calls of every kind, with counts up to `most_bytes`. All ranks get the same calls, placed differently.
Script random_script(std::uint64_t seed, const Rank& rank, std::size_t calls, std::size_t most_bytes);

using Caller = std::function<void(const Signature&, const std::byte* in, std::byte* out, Stream)>;

/// Throws std::logic_error unless each result equals the scalar reference's and no other byte changes. On a GPU the
/// script runs four times with fresh payloads: twice from one graph, then eagerly, then with each rank capturing a
/// different half.
void play(Rank& rank, const Script& script, const Caller& caller, const std::function<void()>& check);
void play(Rank& rank, const Script& script, Communicator& comm);

}  // namespace tutti::harness
