#include "lib/fabric/pairing.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace tutti::detail {
namespace {

/// Leading bits in common, up to the usual end of the network part: a /24, or a /64.
int shared_prefix(const Gid& a, const Gid& b) {
  int bits = 0;
  for (std::size_t i = 0; i < (a.is_ipv4() ? 15U : 8U); ++i) {
    const int same = std::countl_zero(static_cast<std::uint8_t>(a.bytes[i] ^ b.bytes[i]));
    bits += same;
    if (same < 8) break;
  }
  return bits;
}

}  // namespace

std::vector<Pairing> possible_pairings(std::span<const Port> low, std::span<const Port> high) {
  std::vector<Pairing> all;
  for (int i = 0; std::cmp_less(i, low.size()); ++i)
    for (int j = 0; std::cmp_less(j, high.size()); ++j)
      if (low[i].ethernet == high[j].ethernet && low[i].gid.is_ipv4() == high[j].gid.is_ipv4()) all.push_back({i, j});
  std::ranges::stable_sort(all, {}, [&](Pairing pairing) {
    return std::pair{-shared_prefix(low[pairing.low].gid, high[pairing.high].gid), pairing.low != pairing.high};
  });
  return all;
}

bool is_free(Pairing pairing, std::span<const Pairing> taken) {
  return std::ranges::none_of(taken,
                              [&](Pairing other) { return other.low == pairing.low || other.high == pairing.high; });
}

std::vector<Pairing> disjoint(std::span<const Pairing> candidates) {
  std::vector<Pairing> taken;
  for (const Pairing pairing : candidates)
    if (is_free(pairing, taken)) taken.push_back(pairing);
  return taken;
}

std::vector<Pairing> worth_trying(std::span<const Pairing> candidates, std::span<const Pairing> tried,
                                  std::span<const Pairing> proved) {
  std::vector<Pairing> left;
  for (const Pairing pairing : candidates)
    if (is_free(pairing, proved) && std::ranges::find(tried, pairing) == tried.end()) left.push_back(pairing);
  return left;
}

}  // namespace tutti::detail
