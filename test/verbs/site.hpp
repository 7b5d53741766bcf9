// Runs ranks on hardware that the stand-in NIC pretends to have.
#pragma once

#include <algorithm>
#include <future>
#include <numeric>
#include <set>

#include "lib/network/network.hpp"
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
    rank.options.transport = Transport::verbs, rank.options.reconnect_timeout = 2s;
    rank.options.hca = fmt::format("node{}_", nodes.empty() ? rank.index() : nodes[rank.index()]);
    body(rank);
  });
  // A relay's network ends a moment after the last rank that needed it.
  for (const auto deadline = detail::deadline_after(20s);
       !softnic::live_objects().empty() && detail::Clock::now() < deadline;)
    std::this_thread::sleep_for(1ms);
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

/// Pulls or plugs the cables of all devices whose names start and end so.
inline void set_cables(const Hardware& hardware, const std::string& node, const std::string& port, bool plugged) {
  for (const softnic::Device& device : hardware)
    if (device.name.starts_with(node) && device.name.ends_with(port)) softnic::set_cable(device.name, plugged);
}

inline detail::Network::Use network_of(int node) {
  const std::vector all = detail::Network::all_in_use();
  const auto found = std::ranges::find(all, node, [](const auto& network) { return network->node().index; });
  expect(found != all.end(), "the node has a network");
  return *found;
}

/// While it lives, a node's proxy stands still, as if its process had been stopped.
class FrozenProxy {
 public:
  explicit FrozenProxy(int node) : network_(network_of(node)) {
    holder_ = std::jthread{
        [this] { network_->locked([&](const auto&) { frozen_.set_value(), thaw_.get_future().wait(); }); }};
    frozen_.get_future().wait();
  }
  ~FrozenProxy() { thaw_.set_value(); }
  FrozenProxy(const FrozenProxy&) = delete;
  FrozenProxy& operator=(const FrozenProxy&) = delete;

 private:
  detail::Network::Use network_;
  std::promise<void> frozen_, thaw_;
  std::jthread holder_;
};

/// So that the wires set the times, whatever else this machine is doing.
inline Hardware with_slow_wires(Hardware hardware, double slowdown = 500) {
  for (softnic::Device& device : hardware) device.slowdown = slowdown;
  return hardware;
}

}  // namespace tutti::test
