#include "leaks/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <numeric>
#include <optional>

#include "leaks/snapshot.hpp"
#include "softnic/softnic.hpp"
#include "tools/harness/threads.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

constexpr detail::Seconds kHasty = 150ms;
constexpr detail::Seconds kPatient = 20s;

bool any_says(const Trial& trial, std::initializer_list<std::string_view> parts) {
  for (const Ending& rank : trial.ranks)
    for (const std::string_view part : parts)
      if (rank.error.view().find(part) != std::string_view::npos) return true;
  return false;
}

void run_rank(const Options& options, const Fault& fault, const harness::Meet& meet, Trial& trial) {
  Ending& ending = trial.ranks.at(options.rank);
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      ending.error = decltype(ending.error){error.what()};
    }
  };

  std::optional<Communicator> comm;
  const bool victim = options.rank == fault.victim;
  if (victim) refuse(fault.resource, fault.nth);
  attempt([&] { comm.emplace(options); });
  if (victim) trial.struck = stop_refusing();
  ending.set_up = comm.has_value();
  meet();
  if (victim && fault.verbs_call) trial.struck = softnic::cancel_failures() == 0;
  meet();
  if (comm) attempt([&] { ending.exact = reduces_exactly(*comm); });
}

Trial run_once(Transport transport, const Fault& fault, detail::Seconds timeout) {
  const harness::ReservedPort port;
  const ResourceSnapshot before = ResourceSnapshot::take();
  Trial trial;
  if (fault.verbs_call) softnic::fail_call(fault.verbs_call, fault.nth, EIO);
  harness::throw_any(harness::run_threads(kRanks, [&](int rank, const harness::Meet& meet) {
    Options options = options_for(transport, rank, kRanks, port.address());
    options.timeout = timeout;
    run_rank(options, fault, meet, trial);
  }));
  trial.leaks = before.changes();
  return trial;
}

}  // namespace

bool Trial::never_met() const { return any_says(*this, {"did not join at", "did not find rank 0"}); }

bool Trial::timed_out() const { return any_says(*this, {" within ", " in time", "timed out", "had taken its last"}); }

std::string Trial::text() const {
  std::string all;
  for (const Ending& rank : ranks)
    all += fmt::format("{}: {}\n", rank.set_up ? "set up" : "not set up", rank.exact ? "exact" : rank.error.view());
  return all;
}

Trial run_trial(Transport transport, const Fault& fault) {
  if (fault.resource == Resource::none) return run_once(transport, fault, kPatient);
  // A rank that fails before the others have met it looks late to them, so only the timeout can end such a trial. Any
  // other timeout may be this machine's slowness.
  Trial trial = run_once(transport, fault, kHasty);
  if (!trial.leaks.empty() || !trial.timed_out() || (trial.struck && trial.never_met())) return trial;
  return run_once(transport, fault, kPatient);
}

Options options_for(Transport transport, int rank, int size, const std::string& address) {
  return {.rank = rank,
          .size = size,
          .address = address,
          .transport = transport,
          .hca = fmt::format("node{}_", rank),
          .timeout = kPatient,
          .log = LogLevel::off};
}

bool reduces_exactly(Communicator& comm) {
  const int size = comm.size();
  std::array<int, 1000> values{};
  std::iota(values.begin(), values.end(), comm.rank());
  comm.allreduce(values.data(), values.data(), values.size());
  int index = 0;
  return std::ranges::all_of(values, [&](int sum) { return sum == size * index++ + size * (size - 1) / 2; });
}

}  // namespace tutti::test
