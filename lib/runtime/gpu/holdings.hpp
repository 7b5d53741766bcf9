// Freeing or unpinning memory waits for every kernel on the device, and a communicator's kernel may be waiting for a
// peer's program. So while one is queued, memory that is given up stays, for a later set-up or close to free.
// A user's kernel may be waiting likewise, and nothing shows when one is queued. So memory also stays while the process
// has a communicator whose device API is in use, unless it piles up.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "lib/base/fork.hpp"
#include "lib/runtime/gpu/order.hpp"

namespace tutti::detail::gpu {

/// Memory that is given up together, and freed newest first.
class Holdings {
 public:
  /// While `launches` has a kernel queued, no holdings of this process are freed.
  explicit Holdings(int device, const LaunchOrder* launches = nullptr) : device_(device), launches_(launches) {
    free_if_idle();
    if (!launches_) return;
    const std::scoped_lock lock{process_.mutex};
    process_.launches.insert(launches_);
    process_.most_open = std::max(process_.most_open, process_.launches.size());
  }

  ~Holdings() {
    bool ends_communicator = launches_ != nullptr;
    {
      const std::scoped_lock lock{process_.mutex};
      process_.closed += process_.launches.erase(launches_);
      if (group_ && process_.with_users_kernels.extract(*group_))
        ends_communicator = !process_.with_users_kernels.contains(*group_);
      process_.given_up.splice(process_.given_up.end(), held_);
    }
    free_if_idle(ends_communicator);
  }

  Holdings(const Holdings&) = delete;
  Holdings& operator=(const Holdings&) = delete;

  void* add(std::shared_ptr<void> memory) { return held_.emplace_back(Held{device_, std::move(memory)}).memory.get(); }
  void expect_users_kernels(std::uint64_t group) {
    const std::scoped_lock lock{process_.mutex};
    process_.with_users_kernels.insert(*(group_ = group));
  }

 private:
  /// What may pile up, as a multiple of the most that the process has had open at once.
  static constexpr std::size_t kLargestPile = 4;

  struct Held {
    int device;
    std::shared_ptr<void> memory;
  };
  struct Process {
    std::mutex mutex;
    std::set<const LaunchOrder*> launches;
    std::multiset<std::uint64_t> with_users_kernels;  // their groups
    std::list<Held> given_up;
    std::size_t most_open = 0, closed = 0;  // communicators; the second are those in `given_up`
  };

  /// A pile is freed only as a communicator ends on all of this process's ranks, whose kernels may wait for each other.
  void free_if_idle(bool ends_communicator = false) noexcept {
    const OnDevice own{device_};
    const OutsideCaptures outside;
    std::list<Held> unneeded;  // freed outside the lock
    {
      const std::scoped_lock lock{process_.mutex};
      const bool may_wait = process_.with_users_kernels.empty() ||
                            (ends_communicator && process_.closed > kLargestPile * process_.most_open);
      if (may_wait && !process_.given_up.empty() && std::ranges::all_of(process_.launches, &LaunchOrder::has_ended))
        unneeded.swap(process_.given_up), process_.closed = 0;
    }
    while (!unneeded.empty()) {
      const OnDevice current{unneeded.back().device};
      unneeded.pop_back();
    }
  }

  Process& process_ = of_this_process<Process>();
  int device_;
  const LaunchOrder* launches_;
  std::optional<std::uint64_t> group_;
  std::list<Held> held_;
};

}  // namespace tutti::detail::gpu
