#include "lib/network/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "lib/options/peer_map.hpp"

namespace tutti::detail {

bool Scheduler::run_waves() {
  const std::size_t held_before = held_;
  do {
    std::vector<Held>& wave = this_round_[wave_];
    if (deals_) deal_over_devices(wave);
    for (const Held& each : wave) {
      each.hop->flow->push(each.put);
      if (!deals_) awaited_.push_back(each.hop->flow);
    }
    held_ -= wave.size();
    wave.clear();

    std::erase_if(awaited_, [](const Flow* flow) { return flow->is_idle(); });
    if (!awaited_.empty()) break;
    wave_ = (wave_ + 1) % kWaves;
    if (wave_ == 0) std::swap(this_round_, next_round_);
  } while (held_ != 0 || wave_ != 0);
  return held_ != held_before;
}

/// One put on every device before a second. Deals take turns at the first device, and at whether forwarded
/// paths lead.
void Scheduler::deal_over_devices(std::vector<Held>& wave) {
  if (wave.empty()) return;
  const std::uint64_t sequence = ++deals_made_;
  const bool forwarded_first = sequence / kMaxPorts % 2 != 0;
  std::array<int, kMaxPorts> turns{};
  for (const bool forwarded : {forwarded_first, !forwarded_first})
    for (Held& each : wave)
      if (each.hop->is_forwarded == forwarded) each.turn = turns[each.hop->port]++;
  std::ranges::sort(wave, {}, [&](const Held& each) {
    return std::pair{each.turn, (static_cast<std::uint64_t>(each.hop->port) - sequence) % kMaxPorts};
  });
}

}  // namespace tutti::detail
