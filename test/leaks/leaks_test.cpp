// Whatever fails in set-up, all ranks end alike and the process holds no more than before.

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>

#include "leaks/snapshot.hpp"
#include "leaks/trial.hpp"
#include "lib/base/names.hpp"
#include "softnic/softnic.hpp"
#include "support/catch.hpp"
#include "tools/harness/threads.hpp"

namespace tutti::test {
namespace {

constexpr std::array kTransports{Transport::shm, Transport::tcp, Transport::verbs};

/// Also makes whatever a process keeps from its first communicator on.
void prepare(Transport transport) {
  softnic::install(softnic::roce_rails(kRanks, 2));
  run_trial(transport, {});
}

void check_clean_run(Transport transport) {
  const Trial trial = run_trial(transport, {});
  INFO(trial.text());
  CHECK(std::ranges::all_of(trial.ranks, &Ending::exact));
  CHECK(trial.leaks == "");
  CHECK(softnic::violations() == std::vector<std::string>{});
}

/// A proxy makes these calls too, and its first may come before the last rank is through.
bool may_strike_proxy(const Fault& fault) {
  const std::string_view call = fault.verbs_call ? fault.verbs_call : "";
  return call == "ibv_post_send" || call == "ibv_poll_cq";
}

void judge(const Trial& trial, const Fault& fault) {
  INFO(trial.text());
  CHECK(trial.leaks == "");
  CHECK((!trial.timed_out() || trial.never_met()));
  for (int rank = 0; rank < kRanks; ++rank) {
    const Ending& ending = trial.ranks.at(rank);
    const std::string error{ending.error.view()};
    CHECK(ending.set_up == trial.ranks[0].set_up);
    if (ending.set_up) {
      CHECK((ending.exact || (may_strike_proxy(fault) && !error.empty())));
    } else if (fault.verbs_call) {
      CHECK(error == trial.ranks[0].error.view());
      CHECK_THAT(error, says("rank "));
    } else if (rank != fault.victim && !trial.never_met()) {
      CHECK_THAT(error, says(fmt::format("rank {}", fault.victim)));
    }
  }
}

/// Moves the fault on by `stride` until set-up no longer reaches it.
void sweep(Transport transport, Fault fault, int stride = 1, int last = INT_MAX) {
  const std::string name = fmt::format(
      "{}, {}", detail::name_of(transport),
      fault.verbs_call ? fault.verbs_call
                       : fmt::format("{} of rank {}", fault.resource == Resource::heap ? "allocations" : "system calls",
                                     fault.victim));
  prepare(transport);
  int struck = 0;
  int survived = 0;
  for (fault.nth = 1 + static_cast<int>(test_seed() % stride); fault.nth <= last; fault.nth += stride) {
    CAPTURE(name, fault.nth);
    const Trial trial = run_trial(transport, fault);
    judge(trial, fault);
    if (!trial.struck) break;
    ++struck, survived += trial.ranks[0].set_up;
  }
  CAPTURE(name);
  CHECK(struck > 0);
  check_clean_run(transport);
  fmt::print("{}: {} failed, and set-up survived {}\n", name, struck, survived);
}

/// Rank 0 hosts the rendezvous, and rank 1 both dials and listens for its peers.
void sweep_ranks(Resource resource, int stride) {
  for (const Transport transport : kTransports)
    for (const int victim : {0, 1}) sweep(transport, {.resource = resource, .victim = victim}, stride);
}

[[noreturn]] void join_and_die(const Options& options) {
  try {
    Communicator comm{options};
    reduces_exactly(comm);
    raise(SIGKILL);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
  }
  std::_Exit(EXIT_FAILURE);
}

/// True if rank 1 was killed, and rank 0 then failed.
bool outlive_a_peer(Transport transport) {
  const harness::ReservedPort port;
  const pid_t child = fork();
  if (child == 0) join_and_die(options_for(transport, 1, 2, port.address()));
  Communicator comm{options_for(transport, 0, 2, port.address())};
  bool named = false;
  try {
    while (reduces_exactly(comm)) continue;
  } catch (const Error& error) {
    named = std::string_view{error.what()}.find("rank 1") != std::string_view::npos;
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFSIGNALED(status) && named;
}

}  // namespace

TEST_CASE("a close leaves nothing", "[setup]") {
  for (const Transport transport : kTransports) prepare(transport), check_clean_run(transport);
}

TEST_CASE("a sample of set-up's allocations fail in turn", "[setup][slow]") { sweep_ranks(Resource::heap, 13); }

TEST_CASE("each of set-up's allocations fails in turn", "[.][exhaustive]") { sweep_ranks(Resource::heap, 1); }

TEST_CASE("each of set-up's sockets, memory files and mappings fails in turn", "[setup]") {
  sweep_ranks(Resource::kernel, 1);
}

TEST_CASE("each of set-up's verbs calls fails in turn", "[setup][slow]") {
  for (const char* call :
       {"ibv_get_device_list", "ibv_open_device", "ibv_query_device", "ibv_query_port", "ibv_query_gid_ex",
        "ibv_alloc_pd", "ibv_reg_mr", "ibv_create_cq", "ibv_create_qp", "ibv_modify_qp"})
    sweep(Transport::verbs, {.verbs_call = call});
  // The calibration posts for as long as its times take to settle, and polls repeat for as long as an answer takes.
  sweep(Transport::verbs, {.verbs_call = "ibv_post_send"}, 1, 96);
  sweep(Transport::verbs, {.verbs_call = "ibv_post_send"}, 41, 1000);
  sweep(Transport::verbs, {.verbs_call = "ibv_poll_cq"}, 1, 24);
}

TEST_CASE("a killed peer leaves nothing, and a new communicator works", "[kill]") {
  for (const Transport transport : kTransports) {
    if (transport == Transport::verbs && !std::getenv("SOFTNIC_FABRIC")) continue;
    CAPTURE(detail::name_of(transport));
    prepare(transport);
    const ResourceSnapshot before = ResourceSnapshot::take();
    const bool outlived = outlive_a_peer(transport);
    const std::string leaks = before.changes();
    CHECK(outlived);
    CHECK(leaks == "");
    check_clean_run(transport);
  }
}

}  // namespace tutti::test
