// Runs ranks on hardware that the stand-in NIC pretends to have.
#pragma once

#include <algorithm>
#include <numeric>
#include <set>

#include "softnic/softnic.hpp"
#include "support/script.hpp"

namespace tutti::test {

using softnic::Forwarding;
using softnic::GidType;
using Hardware = std::vector<softnic::Device>;
using Strings = std::vector<std::string>;

/// Runs `body` on each rank, which has the node of its number unless `nodes` gives another. Whatever happens, verbs
/// must have been used correctly and all its objects released.
inline Strings try_on(const Hardware& hardware, int size, const std::function<void(Rank&)>& body,
                      const std::vector<int>& nodes = {}) {
  softnic::install(hardware);
  Strings errors = try_ranks(size, [&](Rank& rank) {
    rank.options.transport = Transport::verbs;
    rank.options.hca = fmt::format("node{}_", nodes.empty() ? rank.index() : nodes[rank.index()]);
    body(rank);
  });
  CHECK(softnic::violations() == Strings{});
  CHECK(softnic::live_objects() == Strings{});
  return errors;
}

inline void run_on(const Hardware& hardware, int size, const std::function<void(Rank&)>& body,
                   const std::vector<int>& nodes = {}) {
  CHECK(try_on(hardware, size, body, nodes) == Strings(static_cast<std::size_t>(size)));
}

using Adjust = std::function<void(Options&)>;

inline std::string setup_error(const Hardware& hardware, int size, const Adjust& adjust = [](Options&) {}) {
  return common_error(try_on(hardware, size, [&](Rank& rank) {
    adjust(rank.options);
    const Communicator comm{rank.options};
  }));
}

/// Checks results on `hardware`, and returns what each rank describes.
inline std::vector<std::vector<PathInfo>> described_on(
    const Hardware& hardware, int size, const Adjust& adjust = [](Options&) {}, const std::vector<int>& nodes = {}) {
  std::vector<std::vector<PathInfo>> paths(static_cast<std::size_t>(size));
  const auto body = [&](Rank& rank) {
    adjust(rank.options);
    Communicator comm{rank.options};
    paths[rank.index()] = comm.describe();
    Script script = random_script(test_seed(), rank, 12, 1 << 17);
    script.push_back({allreduce(DType::bf16, Op::sum, 300'001)});
    play(rank, script, comm);
  };
  run_on(hardware, size, body, nodes);
  return paths;
}

/// "1:direct 1:direct 2:relayed", with each peer's relayed paths as one.
inline std::string kinds_of(const std::vector<PathInfo>& paths) {
  Strings words;
  for (const PathInfo& path : paths) {
    const std::string word = fmt::format("{}:{}", path.peer, detail::name_of(path.kind));
    if (path.kind != PathKind::relayed || words.empty() || words.back() != word) words.push_back(word);
  }
  return fmt::to_string(fmt::join(words, " "));
}

/// So that the wires set the times, whatever else this machine is doing.
inline Hardware with_slow_wires(Hardware hardware, double slowdown = 500) {
  for (softnic::Device& device : hardware) device.slowdown = slowdown;
  return hardware;
}

}  // namespace tutti::test
