#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>

namespace tutti::detail {

/// Hands out extents of a span, first fit, so ranks that ask and give back alike get the same. Any thread may use it.
class Arena {
 public:
  struct Extent {
    std::uint64_t start, length;
  };

  explicit Arena(std::uint64_t length) : length_(length) {}

  /// The first gap of at least `length`, or else the longest.
  Extent find(std::uint64_t length) const {
    const std::scoped_lock lock{mutex_};
    Extent longest{};
    std::uint64_t start = 0;
    for (auto next = taken_.begin();; start = next->first + next->second, ++next) {
      const Extent gap{start, (next == taken_.end() ? length_ : next->first) - start};
      if (gap.length >= length) return gap;
      if (gap.length > longest.length) longest = gap;
      if (next == taken_.end()) return longest;
    }
  }

  bool is_empty() const {
    const std::scoped_lock lock{mutex_};
    return taken_.empty();
  }

  /// For an extent that is free and not empty.
  void take(Extent extent) {
    const std::scoped_lock lock{mutex_};
    taken_.emplace(extent.start, extent.length);
  }
  void give_back(Extent extent) {
    const std::scoped_lock lock{mutex_};
    taken_.erase(extent.start);
  }

 private:
  std::uint64_t length_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> taken_;
};

}  // namespace tutti::detail
