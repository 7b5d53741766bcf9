#include "device/rig.hpp"

#include <algorithm>
#include <cstring>
#include <random>

namespace tutti::test {
namespace {

/// A word at a time, since this file is not optimised.
std::vector<std::uint64_t> pattern(std::size_t bytes, std::uint64_t tag) {
  std::vector<std::uint64_t> made(bytes / 8 + 1);
  if (tag != 0) std::ranges::generate(made, std::mt19937_64{tag});
  return made;
}

}  // namespace

Rig::Rig(Rank& rank, const Requirements& requirements, std::size_t window_bytes)
    : comm(rank.options),
      contexts(comm.make_contexts(requirements)),
      window(comm.make_window(window_bytes)),
      rank_(rank),
      code_(comm.make_window(1 << 20)) {
  // Loading the kernel may wait for the whole GPU, so no other rank's may be spinning on it.
  rank.meet();
  run({});
  rank.meet();
}

Results Rig::run_blocks(const std::vector<Program>& programs) {
  const std::size_t stride = std::ranges::max(programs, {}, &Program::size).size() + 1;
  expect(programs.size() * stride * sizeof(Instruction) <= code_.bytes().size(), "the programs fit");
  auto* const code = reinterpret_cast<Instruction*>(code_.bytes().data());
  for (std::size_t block = 0; block < programs.size(); ++block)
    *std::ranges::copy(programs[block], code + block * stride).out = {};

  const Programs all{contexts.view(),
                     window_view.value_or(window.view()),
                     device_window ? device_window->view() : WindowView{},
                     reinterpret_cast<Instruction*>(code_.view().data),
                     static_cast<int>(programs.size()),
                     static_cast<int>(stride)};
#ifdef TUTTI_WITH_GPU_PROGRAMS
  if (on_gpu()) launch_on_gpu(all, rank_.engine.stream());
#endif
  if (!on_gpu()) run_on_host(all);
  rank_.engine.synchronize();

  last_results.clear();
  for (std::size_t block = 0; block < programs.size(); ++block)
    for (const Instruction& step : std::span{code + block * stride, programs[block].size()})
      last_results.push_back(step.result);
  comm.check();
  return last_results;
}

void Rig::meet() {
  comm.barrier(rank_.engine.stream());
  rank_.engine.synchronize();
  comm.check();
}

void Rig::fill(std::size_t at, std::size_t bytes, std::uint64_t tag) const {
  std::memcpy(window.bytes().subspan(at, bytes).data(), pattern(bytes, tag).data(), bytes);
}

bool Rig::holds(std::size_t at, std::size_t bytes, std::uint64_t tag) const {
  return std::memcmp(window.bytes().subspan(at, bytes).data(), pattern(bytes, tag).data(), bytes) == 0;
}

}  // namespace tutti::test
