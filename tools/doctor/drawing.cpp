#include "tools/doctor/drawing.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "lib/base/ranks.hpp"

namespace tutti::doctor {
namespace {

using namespace detail;

/// Ports, as rank and index, that reach each other directly.
using Segment = std::set<std::pair<int, int>>;

PortPairs direct_paths(const Network& network) {
  PortPairs direct = network.cabling.paths;
  std::erase_if(direct, [](const PortPair& path) { return path.forwarded; });
  return direct;
}

std::vector<Segment> segments_of(const PortPairs& direct) {
  std::vector<Segment> segments;
  for (const PortPair& path : direct) {
    Segment joined{{path.low.rank, path.low.port}, {path.high.rank, path.high.port}};
    for (Segment& other : segments)
      if (other.contains({path.low.rank, path.low.port}) || other.contains({path.high.rank, path.high.port}))
        joined.merge(Segment{std::exchange(other, {})});
    segments.push_back(joined);
  }
  std::erase(segments, Segment{});
  return segments;
}

bool is_switched(const PortPairs& direct) {
  return std::ranges::any_of(segments_of(direct), [](const Segment& segment) { return segment.size() > 2; });
}

/// Whether the ranks lie along one line of cables, which may close.
bool is_line(const Network& network, const PortPairs& direct) {
  const Graph graph = graph_of(direct);
  const int size = static_cast<int>(network.nodes.size());
  return !is_switched(direct) && std::popcount(reached_from(0, graph, ranks_below(size))) == size - 1 &&
         std::ranges::all_of(graph, [](RankSet peers) { return std::popcount(peers) <= 2; });
}

bool closes(const Network& network, const PortPairs& direct) {
  const std::vector<int>& order = network.shape.order;
  return order.size() > 2 && contains(graph_of(direct)[order.front()], order.back());
}

}  // namespace

std::string layout_of(const Network& network) {
  const PortPairs direct = direct_paths(network);
  if (direct.empty()) return "no RDMA cable in use";
  if (!is_line(network, direct)) return is_switched(direct) ? "switched" : "irregular";
  if (network.nodes.size() == 2) return "a pair";
  return fmt::format("a {} of {}", closes(network, direct) ? "ring" : "chain", network.nodes.size());
}

std::string draw(const Network& network) {
  const PortPairs direct = direct_paths(network);
  const auto node = [&](int rank) { return fmt::format("[{}] {}", rank, network.hosts[rank]); };
  const auto port = [&](int rank, int index) { return network.nodes[rank].ports[index].name.view(); };
  std::string text;
  if (!is_line(network, direct)) {
    for (const Segment& segment : segments_of(direct)) {
      std::string_view label = segment.size() > 2 ? "switch --" : "cable ---";
      for (const auto& [rank, index] : segment)
        text += fmt::format("  {:9}+-- {}  {}\n", std::exchange(label, ""), node(rank), port(rank, index));
    }
    return text;
  }
  std::vector<int> order = network.shape.order;
  if (closes(network, direct)) order.push_back(order.front());
  for (std::size_t place = 0; place + 1 < order.size(); ++place) {
    const int rank = order[place];
    const int next = order[place + 1];
    text += fmt::format("  {}\n", node(rank));
    for (const PortPair& path : direct)
      if (path.joins(rank, next))
        text += fmt::format("   |  {} -- {}\n", port(rank, path.at(rank).port), port(next, path.at(next).port));
  }
  return text + fmt::format("  {}{}\n", node(order.back()), closes(network, direct) ? ", again" : "");
}

}  // namespace tutti::doctor
