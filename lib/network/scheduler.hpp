#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "lib/network/path.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// A flow as the routes of collectives see it.
struct Hop {
  Flow* flow;
  int wave = 0, port = 0;
  bool is_forwarded = false;
};

inline constexpr int kWaves = 3;

/// Decides when this rank's own puts are posted. It keeps each flow's order.
///
/// The puts of a large call go out in waves, by their paths' wave numbers, and a wave starts when the one before is
/// acknowledged. Puts that arrive during the first wave join it; later ones wait for the next round of waves.
/// No kernel of a peer is ever waited for. With no forwarded path, nothing is held back at all.
class Scheduler {
 public:
  Scheduler(bool has_forwarded_paths, WaveMode mode)
      : has_waves_(has_forwarded_paths), deals_(has_forwarded_paths && mode == WaveMode::balanced32) {}

  void submit(const Hop& hop, const Put& put, bool is_bulk) {
    if (held_ == 0 && !deals_ && !(is_bulk && has_waves_)) return void(hop.flow->push(put));
    (wave_ == 0 ? this_round_ : next_round_)[hop.wave].push_back({&hop, put});
    ++held_;
  }

  /// Posts what may go now. True if it did.
  bool advance() { return (held_ != 0 || !awaited_.empty()) && run_waves(); }
  bool holds_puts() const { return held_ != 0; }

 private:
  struct Held {
    const Hop* hop;
    Put put;
    int turn = 0;
  };
  using Round = std::array<std::vector<Held>, kWaves>;

  bool run_waves();
  void deal_over_devices(std::vector<Held>& wave);

  bool has_waves_;
  bool deals_;  // rather than waits
  std::uint64_t deals_made_ = 0;
  Round this_round_, next_round_;
  std::size_t held_ = 0;
  int wave_ = 0;
  std::vector<const Flow*> awaited_;
};

}  // namespace tutti::detail
