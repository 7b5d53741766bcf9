#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "lib/base/fork.hpp"
#include "lib/base/mapping.hpp"
#include "lib/base/shared_word.hpp"

namespace tutti::detail {

/// Counters that kernels and peers raise when they have work for the proxy. After an idle sleep all memory is cold, and
/// these lie on far fewer lines than a poll would visit.
class Doorbells {
 public:
  /// The communicators' lie side by side in a page of this size, which each maps for its own kernels.
  static constexpr std::size_t kPageBytes = 4096;
  static constexpr std::size_t kBells = kPageBytes / sizeof(std::uint64_t);

  /// One of that page.
  class Bell {
   public:
    Bell(std::span<std::byte> page, std::uint32_t offset) : word_(word_at(page, offset)), offset_(offset) {
      release(word_, 0);
    }

    std::uint32_t offset() const { return offset_; }
    /// Since this was last asked.
    bool has_rung() { return std::exchange(heard_, acquire(word_)) != heard_; }

   private:
    std::uint64_t& word_;
    std::uint32_t offset_;
    std::uint64_t heard_ = 0;
  };

  void add(std::uint64_t& counter) { counters_.push_back(&counter); }
  /// Past the page's end they are shared. A ring may then be missed, which delays a call until the next watch.
  Bell bell(std::size_t index) {
    const auto offset = static_cast<std::uint32_t>(index % kBells * sizeof(std::uint64_t));
    for (; used_ <= offset; used_ += sizeof(std::uint64_t)) add(word_at(page_.bytes(), used_));
    return {page_.bytes(), offset};
  }
  Mapping map_page() const { return {file_, kPageBytes}; }

  /// Any of them, since this was last asked.
  bool have_rung() {
    std::uint64_t sum = 0;
    for (std::uint64_t* const counter : counters_) sum += acquire(*counter);
    return std::exchange(sum_, sum) != sum;
  }

 private:
  Fd file_ = make_memory_file(kPageBytes, "tutti-doorbells");
  CloseOnFork close_on_fork_{file_.get()};
  Mapping page_{file_, kPageBytes};
  std::uint32_t used_ = 0;
  std::vector<std::uint64_t*> counters_;
  std::uint64_t sum_ = 0;
};

}  // namespace tutti::detail
