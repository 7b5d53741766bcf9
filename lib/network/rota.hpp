#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

#include "lib/base/clock.hpp"

namespace tutti::detail {

/// Lets idle proxies share their naps. Waking is most of what a nap costs, so the first sleeper looks for them all.
class Rota {
 public:
  using Look = std::function<bool(Time now)>;

  /// Returns once `look`, which any sleeper's thread calls at least every `nap`, has returned true.
  void sleep(Clock::duration nap, const Look& look) {
    std::unique_lock lock{mutex_};
    const auto own = sleepers_.emplace(sleepers_.end(), nap, look);
    // The first may be in a longer nap than this one can wait for.
    if (nap < sleepers_.front().nap) sleepers_.front().bell.notify_one();
    while (!own->wanted) {
      if (own != sleepers_.begin()) {
        own->bell.wait(lock);
        continue;
      }
      own->bell.wait_for(lock, std::ranges::min_element(sleepers_, {}, &Sleeper::nap)->nap);
      for (const Time now = Clock::now(); Sleeper& sleeper : sleepers_)
        if (!sleeper.wanted && sleeper.look(now)) sleeper.wanted = true, sleeper.bell.notify_one();
    }
    const bool was_first = own == sleepers_.begin();
    sleepers_.erase(own);
    if (was_first && !sleepers_.empty()) sleepers_.front().bell.notify_one();
  }

 private:
  struct Sleeper {
    Sleeper(Clock::duration its_nap, const Look& its_look) : nap(its_nap), look(its_look) {}

    Clock::duration nap;
    const Look& look;
    std::condition_variable bell;
    bool wanted = false;
  };

  std::mutex mutex_;
  std::list<Sleeper> sleepers_;
};

}  // namespace tutti::detail
