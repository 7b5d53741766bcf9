#pragma once

#include <fmt/ranges.h>

#include <bit>
#include <string>
#include <vector>

#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {

/// The ranks of a set in rising order, for a range-based `for`.
struct Ranks {
  Ranks begin() const { return *this; }
  static Ranks end() { return {0}; }
  int operator*() const { return std::countr_zero(left); }
  void operator++() { left &= left - 1; }
  bool operator==(const Ranks&) const = default;

  RankSet left;
};

/// "rank 2", or "ranks 1, 3".
inline std::string name_ranks(const std::vector<int>& ranks) {
  return fmt::format("{} {}", ranks.size() == 1 ? "rank" : "ranks", fmt::join(ranks, ", "));
}

inline std::string name_ranks(RankSet ranks) {
  std::vector<int> list;
  for (const int rank : Ranks{ranks}) list.push_back(rank);
  return name_ranks(list);
}

inline std::string loss_of(int peer, int witness, std::string_view cause) {
  return fmt::format("rank {} lost rank {}: {}", witness, peer, cause);
}

}  // namespace tutti::detail
