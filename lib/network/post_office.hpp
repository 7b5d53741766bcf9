#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "lib/base/text.hpp"
#include "lib/network/mailbox.hpp"

namespace tutti::detail {

inline constexpr std::string_view kNoRoute = "no route to it is left";

/// Where communicators that were split off hand their letters to the proxy of an ancestor that has routes to all
/// ranks. Like any relay it may drop them. Any thread may use it.
class PostOffice {
 public:
  using Letters = std::vector<Letter>;
  /// A tenant, and the rank that writes to it.
  using Box = std::pair<std::uint64_t, int>;

  // For tenants.

  void open(Box box) {
    locked([&] { boxes_[box]; });
  }
  void close(Box box) {
    locked([&] { boxes_.erase(box); });
  }
  void send(Letter letter) {
    locked([&] {
      if (failure_.view().empty()) outgoing_.push_back(std::move(letter)), has_outgoing_ = true;
    });
  }
  Letters collect(Box box) {
    return locked([&] { return std::exchange(boxes_.at(box), {}); });
  }
  /// Why no letter will reach a rank any more. Empty if one may.
  std::string error_text(int rank) const {
    return locked([&] { return std::string{contains(cut_off_, rank) ? kNoRoute : failure_.view()}; });
  }

  // For the proxy.

  bool has_outgoing() const { return has_outgoing_.load(std::memory_order_relaxed); }
  Letters take_outgoing() {
    if (!has_outgoing()) return {};
    return locked([&] { return has_outgoing_ = false, std::exchange(outgoing_, {}); });
  }
  void deliver(Letter letter) {
    locked([&] {
      const auto box = boxes_.find({letter.head.tenant, letter.head.from});
      if (box != boxes_.end() && box->second.size() < kFullBox) box->second.push_back(std::move(letter));
    });
  }
  void show_cut_off(RankSet ranks) {
    locked([&] { cut_off_ = ranks; });
  }
  void shut(std::string_view cause) {
    locked([&] { failure_ = decltype(failure_){cause}; });
  }

 private:
  /// More than a tunnel has in flight, unless its reader has stopped.
  static constexpr std::size_t kFullBox = 256;

  template <class Action>
  std::invoke_result_t<Action> locked(Action action) const {
    const std::scoped_lock lock{mutex_};
    return action();
  }

  mutable std::mutex mutex_;
  std::map<Box, Letters> boxes_;
  Letters outgoing_;
  std::atomic<bool> has_outgoing_ = false;
  RankSet cut_off_ = 0;
  FixedText<kCauseBytes> failure_;
};

}  // namespace tutti::detail
