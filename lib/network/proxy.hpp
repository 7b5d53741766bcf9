#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include "lib/communicator/listener.hpp"
#include "lib/communicator/status_writer.hpp"
#include "lib/communicator/watchdog.hpp"
#include "lib/network/doorbells.hpp"
#include "lib/network/failover.hpp"
#include "lib/network/health.hpp"
#include "lib/network/p2p_protocol.hpp"
#include "lib/network/path.hpp"
#include "lib/network/rma_protocol.hpp"
#include "lib/network/rota.hpp"
#include "lib/network/scheduler.hpp"
#include "lib/network/slot_protocol.hpp"
#include "tutti/detail/protocol/context.hpp"

namespace tutti::detail {

/// The one thread behind a communicator. It turns kernels' commands into puts, relays for peers that share no cable,
/// works round dead paths, runs the watchdog, and tells peers when this rank fails or closes. Destroying it first
/// delivers what peers are owed.
///
/// A caller on the host would only wait for that thread, so it takes the turns itself while the thread naps.
class Proxy final : public InlineProgress {
 public:
  Proxy(const Region& region, std::span<Peer> peers, Health& health, StatusWriter& beacon, const Options& options,
        const Log& log, std::uint64_t first_sequence, Rota& rota);

  // From any thread.

  Seconds timeout() const { return watchdog_.timeout(); }
  void set_timeout(Seconds timeout) { watchdog_.set_timeout(timeout); }
  std::uint64_t flush_all() { return porter_.flush_all(); }
  bool serves_users() const { return porter_.awake(); }

  void expect_messages() { courier_.wake(); }
  PostOffice& post_office() { return failover_.post_office(); }
  /// Closes as destruction does, without waiting for kernels.
  void stop();

  bool progress() noexcept override;
  /// Goes on for a moment if a call has ended before its own puts have left, and then leaves them to the thread.
  void finish_driving() noexcept;

 private:
  static constexpr auto kWatchEvery = 5ms;

  enum class Driving { none, under_way, given_up };

  void fail_with(const std::exception& error) noexcept;
  void run(const std::stop_token& closing);
  void serve(const std::stop_token& closing, std::unique_lock<std::mutex>& turn);
  bool take_turns(Time now);
  bool look(Time now, const std::stop_token& closing) noexcept;
  bool has_silent_work() const;
  bool must_poll() const;
  bool dispatch();
  bool poll_connections();
  bool mend(Time now);
  void watch(Time now);
  void check_liveness(Time now);

  void close();
  void stay_as_relay();
  void await_need_to_exit(const std::stop_token& closing);
  void say_why(const std::stop_token& closing);
  RankSet undelivered() const;
  /// Goes on working until `done` or a failure, and says whether that came before the deadline.
  template <class Done>
  bool work_until(Time deadline, Done done);

  const Region& region_;
  std::span<Peer> peers_;
  Health& health_;
  StatusWriter& beacon_;
  Rota& rota_;
  int rank_;
  Log log_;
  cpu_set_t cores_;
  Scheduler scheduler_;
  SlotProtocol router_;
  RmaProtocol porter_;
  P2pProtocol courier_;
  Listener listener_;
  Failover failover_;
  Watchdog watchdog_;
  std::vector<Path*> paths_;
  Doorbells doorbells_;
  std::array<std::uint64_t, kContexts> taken_{};  // the last sequence of each queue
  Time hot_until_ = Time::min();
  Time next_watch_, next_liveness_check_;
  unsigned turns_driven_ = 0;
  std::mutex turn_;                              // guards all of the above
  std::atomic<Driving> driver_ = Driving::none;  // since the thread last looked
  std::atomic<bool> owes_puts_ = false;
  std::jthread thread_;
};

}  // namespace tutti::detail
