// The thread that stands in for the DMA engine of a device, or of all devices on a PCIe link.
//
// A post costs SOFTNIC_POST_NS. Writes start SOFTNIC_LATENCY_NS later, in posting order, and land packet by packet at
// SOFTNIC_GBPS gigabytes a second. A completion comes one latency after the last packet. A forwarded write waits out
// its hop before it takes its turn, so the hop delays no other.
#pragma once

#include <sched.h>

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "defects.hpp"
#include "ring.hpp"
#include "rules.hpp"

namespace nic {

/// A number from the environment.
double setting(const char* name, double fallback);

double now_ns();

class Engine {  // NOLINT(clang-analyzer-optin.performance.Padding): posters never touch what the thread writes
 public:
  /// It spins only if the process has a core for each of the `busy_threads`.
  explicit Engine(std::size_t busy_threads);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// Starts the thread if need be, and returns the time at which the post is to end.
  double begin_post();

  template <class Fill>
  void push(Fill fill) {
    while (!writes_.push(fill)) {
      wake();
      std::this_thread::yield();
    }
  }

  void end_post(double posted_ns);

 private:
  /// A write that lingers in the network, and no longer needs its sender.
  struct Stray {
    Write write;
    std::vector<char> bytes;
    std::uint32_t peer_number, peer_resets;
  };

  struct Waiting {
    Write write;
    double ready_ns = 0;
    bool landed = false;  // only its acknowledgement is missing
    std::optional<Stray> stray{};
  };

  /// The writes of a queue pair whose first one got no answer, or is held up.
  struct Backlog {
    double deadline_ns = 0;
    std::deque<Waiting> writes;
  };

  enum class Outcome { try_again, delivered, given_up };

  void run();
  bool take_delayed(double by_ns);
  void take(const Write& write);
  void retry_backlogs();
  void retry(Backlog& backlog);
  double hold_until_ns(const Write& write);
  Outcome attempt(const Write& write, bool last_try, bool landed);
  void cross_cut(Backlog& backlog);
  bool cross_cut(Waiting& waiting);
  void land_strays();
  bool has_retries() const { return !backlogs_.empty() || !strays_.empty(); }
  Verdict deliver_here(const Write& write, QueuePair& peer);
  Verdict deliver_to(pid_t process, const Write& write);
  void occupy_wire(std::size_t bytes);
  void sleep();
  void wake();

  const double latency_ns_ = setting("SOFTNIC_LATENCY_NS", 1500);
  const double bytes_per_ns_ = setting("SOFTNIC_GBPS", 12.3);
  const double post_ns_ = setting("SOFTNIC_POST_NS", 100);
  cpu_set_t cores_{};
  bool crowded_ = true;
  std::once_flag started_;
  std::thread thread_;
  std::atomic<std::uint32_t> asleep_ = 0;
  std::atomic<bool> stopping_ = false;
  Ring<Write> writes_{2048};

  alignas(64) double free_ns_ = 0;  // when the wire will have carried everything so far
  double seen_ns_ = 0;              // the clock is read only when the wire may be ahead of it
  double next_retry_ns_ = 0;
  double slowdown_ = 1;  // of the device whose write is on the wire
  EngineEntry* entry_ = nullptr;
  DefectiveLanding defective_;
  std::map<std::uint32_t, Backlog> backlogs_;
  std::multimap<double, Write> delayed_;  // forwarded writes, by time; equal ones stay in order
  std::multimap<double, Stray> strays_;   // by the time that they land
};

}  // namespace nic
