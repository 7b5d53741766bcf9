#include "bench/inputs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "lib/base/error.hpp"

namespace tutti::bench {
namespace {

/// Of a rank's made-up values. No chunk or row is a multiple of this prime.
constexpr std::size_t kPeriod = 100'003;

std::vector<bf16> values_of(const std::string& source, int ranks) {
  std::vector<bf16> values(kPeriod * ranks);
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): every run gets the same inputs
  if (source == "bell") {
    std::normal_distribution<float> bell;
    std::ranges::generate(values, [&] { return bf16{bell(random)}; });
  } else if (source == "random") {
    std::ranges::generate(values, [&] { return std::bit_cast<bf16>(static_cast<std::uint16_t>(random())); });
  } else {
    values.resize(std::filesystem::file_size(source) / sizeof(bf16));
    std::ifstream file{source, std::ios::binary};
    file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(std::span{values}.size_bytes()));
    if (!file || std::cmp_less(values.size(), ranks))
      detail::fail("could not read a value for each rank from {:?}", source);
  }
  return values;
}

/// Whether `holds(done, at, length)` for each stretch of `count` values from `first` on that lies within one period.
template <class Holds>
bool all_stretches(std::size_t period, std::size_t first, std::size_t count, Holds holds) {
  for (std::size_t done = 0, at = first % period; done < count; done += period - at, at = 0)
    if (!holds(done, at, std::min(count - done, period - at))) return false;
  return true;
}

}  // namespace

Inputs::Inputs(const std::string& source, int ranks) {
  const std::vector values = values_of(source, ranks);
  const std::size_t period = values.size() / ranks;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::span own = std::span{values}.subspan(rank * period, period);
    by_rank_.emplace_back(own.begin(), own.end());
  }
  for (std::size_t at = 0; at < period; ++at) {
    float sum = -0.0F;
    float magnitude = 0;
    for (const auto& own : by_rank_)
      sum += static_cast<float>(own[at]), magnitude += std::abs(static_cast<float>(own[at]));
    sums_.emplace_back(sum);
    // Half a unit in the last place at each step. Near the largest value, a partial sum may overflow.
    tolerances_.push_back((2 * magnitude + 0x1p-120F) * (static_cast<float>(ranks) / 512));
  }
}

std::vector<bf16> Inputs::of(int rank, std::size_t first, std::size_t count) const {
  std::vector<bf16> values(count);
  all_stretches(sums_.size(), first, count, [&](std::size_t done, std::size_t at, std::size_t length) {
    return std::copy_n(&by_rank_[rank][at], length, &values[done]), true;
  });
  return values;
}

bool Inputs::is_copy(std::span<const bf16> got, int rank, std::size_t first) const {
  return all_stretches(sums_.size(), first, got.size(), [&](std::size_t done, std::size_t at, std::size_t length) {
    return std::memcmp(&got[done], &by_rank_[rank][at], length * sizeof(bf16)) == 0;
  });
}

bool Inputs::is_sum(std::span<const bf16> got, std::size_t first, bool may_round) const {
  return all_stretches(sums_.size(), first, got.size(), [&](std::size_t done, std::size_t at, std::size_t length) {
    if (!may_round) return std::memcmp(&got[done], &sums_[at], length * sizeof(bf16)) == 0;
    for (; length != 0; --length, ++done, ++at)
      if (std::isfinite(tolerances_[at]) &&
          !(std::abs(static_cast<float>(got[done]) - static_cast<float>(sums_[at])) <= tolerances_[at]))
        return false;
    return true;
  });
}

}  // namespace tutti::bench
