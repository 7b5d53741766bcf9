#include "tools/doctor/qualify.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "tools/doctor/ordering.hpp"
#include "tools/doctor/timing.hpp"
#include "tools/harness/script.hpp"

namespace tutti::doctor {
namespace {

using namespace detail;
using Outcome = Check::Outcome;

/// Nothing here keeps a rank busy for so long, and a fault may make a call wait for ever.
constexpr Seconds kCallTimeout = 30s;

constexpr const char* kReportIt =
    "Do not run a model on this cluster. Please report it, with the output of --anonymous.";
constexpr const char* kRestoreOrder =
    "Turn adaptive routing off. On NVIDIA NICs see `mlxconfig query PCI_WR_ORDERING`, which tutti cannot read: it must "
    "not be force_relax.";

class Qualifier {
 public:
  Qualifier(Bootstrap& bootstrap, const Options& options, const Plan& plan, Findings& findings,
            const Progress& progress)
      : bootstrap_(bootstrap),
        options_(options),
        plan_(plan),
        progress_(progress),
        problems_(findings.problems),
        report_(findings.qualification.emplace(Qualification{name_of(options.device.platform)})) {
    bootstrap.run_on_all([&] { engine_ = harness::make_engine(options.device, 2); });
  }

  void run() {
    if (!check_arrivals()) return skip("exact results", "they rest on the checks above");
    if (options_.copy_threshold != 0) check_copy_engines();
    {
      Communicator comm = connect(options_);
      if (!check_results(comm) || !check_paths(comm)) return;
      progress_("timing tutti");
      report_.times = time_tutti(bootstrap_, comm, *engine_);
    }
    progress_("timing NCCL");
    time_nccl(bootstrap_, options_.device, plan_, report_);
  }

 private:
  static Communicator connect(const Options& options) {
    Communicator comm{options};
    comm.set_timeout(kCallTimeout);
    return comm;
  }

  void skip(const char* name, const char* why) { report_.checks.push_back({name, Outcome::skipped, why}); }

  /// Passes if there are no `faults`.
  bool note(const char* name, std::string evidence, const std::vector<std::string>& faults, const char* cure) {
    if (faults.empty()) return report_.checks.push_back({name, Outcome::passed, std::move(evidence)}), true;
    report_.checks.push_back({name, Outcome::failed, faults[0]});
    problems_.push_back({true, fmt::format("{}: {}", name, fmt::join(faults, "; ")), cure});
    return false;
  }

  /// A collective test of whether time is left, by rank 0's clock.
  std::function<bool()> timer(const char* what, Seconds duration) const {
    return [=, this, start = Clock::now(), shown = Seconds{-5}]() mutable {
      const Seconds spent = Clock::now() - start;
      if (spent - shown >= 5s)
        progress_(fmt::format("testing {}: {:.0f} of {:.0f} s", what, (shown = spent).count(), duration.count()));
      return bool{bootstrap_.run_on_all([&] { return spent < duration; })[0]};
    };
  }

  /// What each rank has seen.
  std::vector<std::vector<Arrivals>> watch(const char* what, Seconds duration, std::size_t copy_threshold) {
    Options options = options_;
    options.algorithm = Algorithm::one_shot, options.blocks = 1;  // a calibration would rest on what is being tested
    options.window_bytes = arrivals_window_bytes(options.size), options.copy_threshold = copy_threshold;
    Communicator comm = connect(options);
    std::vector own = watch_arrivals(comm, *engine_, timer(what, duration));
    return bootstrap_.run_on_all_lists([&] { return std::move(own); });
  }

  bool check_arrivals() {
    const std::vector by_rank = watch("whole words and write order", plan_.duration / 2, 0);
    const auto check = [&](const char* name, Arrivals::Count Arrivals::* which, const char* cure) {
      std::uint64_t writes = 0;
      std::vector<std::string> faults;
      for (int rank = 0; rank < options_.size; ++rank) {
        for (const Arrivals& arrivals : by_rank[rank]) {
          const auto [broken, of] = arrivals.*which;
          writes += of;
          if (broken != 0)
            faults.push_back(fmt::format("broken by {} of {} writes from rank {} to rank {} on their path {}", broken,
                                         of, arrivals.peer, rank, arrivals.path));
        }
      }
      if (writes == 0) return skip(name, "no two ranks have two paths"), true;
      return note(name, fmt::format("{} writes", writes), faults, cure);
    };
    return std::ranges::min({check("whole words", &Arrivals::whole_words, kReportIt),
                             check("data before its signal", &Arrivals::signals, kRestoreOrder),
                             check("order between paths", &Arrivals::crossing, kRestoreOrder)});
  }

  void check_copy_engines() {
    std::uint64_t puts = 0;
    std::vector<std::string> faults;
    for (int rank = 0; const std::vector<Arrivals>& seen : watch("copy engines", plan_.duration / 8, 1)) {
      for (const Arrivals& arrivals : seen) {
        if (!arrivals.is_mapped) continue;
        const auto [broken, of] = arrivals.signals;
        puts += of;
        if (!arrivals.has_copy_queue)
          faults.push_back(fmt::format("rank {} has no queue to rank {}", rank, arrivals.peer));
        if (broken != 0)
          faults.push_back(fmt::format("{} of {} puts from rank {} to rank {} were not there at their signal", broken,
                                       of, arrivals.peer, rank));
      }
      ++rank;
    }
    if (puts == 0) return skip("copy engines", "no two ranks share memory");
    note("copy engines", fmt::format("{} puts", puts), faults, "Unset TUTTI_COPY_THRESHOLD.");
  }

  bool check_results(Communicator& comm) {
    const harness::Meet nobody = [] {};  // each rank is a process
    harness::Rank rank{options_, *engine_, nobody};
    const auto goes_on = timer("every call", plan_.duration / 2);
    std::size_t calls = 0;
    std::vector<std::string> faults;
    for (std::uint64_t seed = 0; faults.empty() && (goes_on() || seed < 2); ++seed) {
      const bool is_decode = seed % 2 == 0;
      const harness::Script script =
          harness::random_script(seed, rank, is_decode ? 200 : 14, is_decode ? 64 << 10 : 2 << 20);
      calls += script.size();
      faults = play_on_all(rank, script, comm);
    }
    return note("exact results",
                fmt::format("{} calls of every kind and type, of up to 2 MiB{}", calls,
                            engine_->on_gpu() ? ", each eager and in graphs" : ""),
                faults, kReportIt);
  }

  /// The wrong results of all ranks, or else their errors.
  std::vector<std::string> play_on_all(harness::Rank& rank, const harness::Script& script, Communicator& comm) {
    struct Result {
      FixedText<512> wrong, error;
    };
    const std::vector results = bootstrap_.run_on_all([&] {
      try {
        return harness::play(rank, script, comm), Result{};
      } catch (const std::logic_error& wrong) {
        return comm.abort(), Result{FixedText<512>{wrong.what()}, {}};  // the others may wait in its next call
      } catch (const Error& error) {
        return Result{{}, FixedText<512>{error.what()}};
      }
    });
    std::vector<std::string> faults;
    for (const auto which : {&Result::wrong, &Result::error}) {
      for (const Result& result : results)
        if (const std::string_view text = (result.*which).view(); !text.empty()) faults.emplace_back(text);
      if (!faults.empty()) break;
    }
    return faults;
  }

  /// Failover would hide a path that does not bear the load.
  bool check_paths(const Communicator& comm) {
    const std::vector paths = comm.describe();
    const std::vector stats = comm.stats();
    const auto by_rank = bootstrap_.run_on_all_lists([&] {
      std::vector<FixedText<512>> own;
      for (std::size_t index = 0; index < paths.size(); ++index) {
        const bool is_idle = stats[index].bytes == 0 && paths[index].kind != PathKind::shm;
        if (is_idle || stats[index].errors != 0)
          own.emplace_back(fmt::format("rank {}'s path to rank {} {}: {}", comm.rank(), paths[index].peer,
                                       is_idle ? "carried nothing" : "died", paths[index].text));
      }
      return own;
    });
    std::vector<std::string> faults;
    for (const auto& list : by_rank)
      for (const auto& text : list) faults.emplace_back(text.view());
    return note("every path", "each carried some of those calls, and none died", faults,
                "Seat the cable again or swap it.");
  }

  Bootstrap& bootstrap_;
  const Options& options_;
  const Plan& plan_;
  const Progress& progress_;
  Problems& problems_;
  Qualification& report_;
  std::unique_ptr<harness::MockEngine> engine_;
};

}  // namespace

void qualify(Bootstrap& bootstrap, Options options, const Plan& plan, Findings& findings, const Progress& progress) {
  if (!findings.network) return;
  const std::vector<std::string>& hosts = findings.network->hosts;
  const auto local_rank = std::ranges::count(std::span{hosts}.first(options.rank), hosts[options.rank]);
  if (const int gpus = harness::count_gpus(); gpus != 0 && !options.environment.decided.contains("device"))
    options.device = harness::gpu_device(static_cast<int>(local_rank % gpus));
  options.on_failure = OnFailure::report;
  Qualifier{bootstrap, options, plan, findings, progress}.run();
}

}  // namespace tutti::doctor
