// What only a stand-in for the GPU's runtime can show: where data lies, and what happens when the runtime fails.

#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "device/rig.hpp"
#include "lib/communicator/group.hpp"
#include "lib/nccl/settings.hpp"
#include "support/buffer.hpp"
#include "support/script.hpp"
#include "test/hip/on_host/softgpu.hpp"

namespace tutti::test {
namespace {

using softgpu::Peers;

/// Whether an all-reduce and a device window took device memory. Either way the results must be exact.
bool uses_device_memory(Rank& rank) {
  rank.options.device.index = rank.index();
  const auto group = detail::Group::create(rank.options);
  play(
      rank, {{allreduce(DType::bf16, Op::sum, 1000)}},
      [&](const Signature& call, const std::byte* in, std::byte* out, Stream stream) {
        group->run(call, in, out, stream);
      },
      [&] { group->check(); });
  const std::span first_tile = group->region().inbound().subspan(detail::kHeadBytes, detail::kTileBytes);
  const bool bypassed = std::ranges::all_of(first_tile, [](std::byte each) { return each == std::byte{}; });

  Communicator comm{rank.options};
  expect(!softgpu::is_device_memory(comm.make_window(8).view().data), "a host window is the host's");
  expect(softgpu::is_device_memory(comm.make_window(8, Memory::device).view().data) == bypassed, "both lie together");
  return bypassed;
}

/// Device memory that peers could still use is freed by a later close.
bool nothing_is_left() {
  await("all is freed", [] { return Communicator{Options{}}.close(), softgpu::live_objects == 0; }, 20s);
  return softgpu::live_objects == 0;
}

TEST_CASE("for a GPU that uses the host's page tables, memory is locked or a warning says that it is not",
          "[runtime]") {
  if (environment().size != 1) return;
  REQUIRE(nothing_is_left());
  const bool uses_page_tables = GENERATE(true, false);
  const CapturedLog log;
  std::size_t locked_kib = 0;
  run_ranks(2, [&](Rank& rank) {
    softgpu::uses_host_page_tables = uses_page_tables;
    const Communicator comm{rank.options};
    rank.meet();
    std::ifstream status{"/proc/self/status"};
    for (std::string word; rank.index() == 0 && status >> word;)
      if (word == "VmLck:") status >> locked_kib;
    rank.meet();
  });
  CHECK((locked_kib > 1024 || log.text().find("could not be locked") != std::string::npos) == uses_page_tables);
}

TEST_CASE("device memory stays for as long as another process has it mapped", "[runtime]") {
  if (environment().size == 1) return;  // threads share one allocation
  REQUIRE(nothing_is_left());
  run_ranks(3, [](Rank& rank) {
    Communicator comm{rank.options};
    Options on_host = rank.options;
    on_host.device = Device::host();
    Communicator side{on_host};
    if (rank.index() == 0) comm.close(), expect(softgpu::live_objects > 1, "it is kept");  // beside the engine's stream
    side.barrier();
  });
  CHECK(nothing_is_left());
}

TEST_CASE("a process that must put off unmapping closes at once, and its peers keep their memory", "[runtime]") {
  if (environment().size == 1) return;  // threads share one allocation
  run_ranks(3, [](Rank& rank) {
    Communicator comm{rank.options};
    Communicator other = *comm.split(rank.index());
    Options on_host = rank.options;
    on_host.device = Device::host();
    Communicator side{on_host};
    const std::byte* const buffer = detail::Access::group_of(comm).view().multicast.from[(rank.index() + 1) % 3];
    const int before = softgpu::frees;
    if (rank.index() == 0) other.barrier(rank.engine.stream()), comm.close();
    expect(softgpu::frees == before, "it does not wait for the device");
    side.barrier(), comm.close(), side.barrier();
    std::this_thread::sleep_for(100ms);  // for the proxies to release each other
    Communicator{Options{}}.close();
    expect(softgpu::is_device_memory(buffer), "it is kept");
    side.barrier();
  });
  CHECK(nothing_is_left());
}

TEST_CASE("ranks on one machine's GPUs use device memory, unless one is told not to", "[runtime]") {
  const Memory on_rank_1 = GENERATE(Memory::device, Memory::host);
  const CapturedLog log;
  run_ranks(3, [&](Rank& rank) {
    if (rank.index() == 1) rank.options.memory = on_rank_1;
    expect(uses_device_memory(rank) == (on_rank_1 == Memory::device), "the setting is obeyed");
  });
  CHECK(log.text() == "");
  CHECK(nothing_is_left());
}

TEST_CASE("GPUs that cannot reach each other use host memory, and say why", "[runtime]") {
  const bool processes = environment().size > 1;
  const auto [fault, cause] = GENERATE(table<Peers, std::string>({
      {Peers::refused, "the stand-in refuses"},
      {Peers::writes_lost, "rank 0: it does not see what rank 1 wrote to the device memory of rank 0"},
  }));
  if (fault == Peers::writes_lost && !processes) return;  // threads share one address
  const CapturedLog log;
  softgpu::peers = fault;
  run_ranks(3, [](Rank& rank) { expect(!uses_device_memory(rank), "host memory is used"); });
  softgpu::peers = Peers::reached;
  CHECK_THAT(log.text(), says("warning: using host memory between this machine's GPUs") && says(cause));
  CHECK(nothing_is_left());
}

TEST_CASE("a thread may wait for the whole GPU after another has begun to close", "[threads]") {
  const CapturedLog log;
  run_ranks(2, [](Rank& rank) {
    rank.options.timeout = std::chrono::seconds{5};
    Communicator comm{rank.options};
    const Window window = comm.make_window(8);
    if (rank.index() == 0) return;
    std::this_thread::sleep_for(std::chrono::milliseconds{200});
    expect(hipDeviceSynchronize() == hipSuccess, "the GPU falls idle");
    comm.check();
  });
  CHECK(log.text() == "");
}

TEST_CASE("what piles up beside a communicator with windows is freed, but never under a peer's kernel", "[threads]") {
  std::atomic<bool> has_freed = false;
  run_ranks(2, [&](Rank& rank) {
    Communicator lasting{rank.options};
    lasting.make_window(8);
    const int at_first = softgpu::frees;  // by this thread
    for (int round = 0; round < 200 && !has_freed; ++round) {
      std::optional<Communicator> brief{rank.options};
      brief->make_window(8);
      rank.meet();
      if (rank.index() == 0) brief.reset();
      rank.meet();
      brief.reset();
      if (softgpu::frees != at_first) has_freed = true;
      rank.meet();
    }
    expect(rank.index() == 1 || softgpu::frees == at_first, "the first to close leaves it to the last");
  });
  CHECK(has_freed);
}

TEST_CASE("closing frees nothing while another communicator has a call queued, and the next close does", "[threads]") {
  const bool is_replayed = GENERATE(false, true);
  run_ranks(1, [&](Rank& rank) {
    Communicator first{rank.options};
    Communicator second{rank.options};
    first.make_window(8, Memory::device);
    const std::function call = [&] { second.barrier(rank.engine.stream()); };
    (is_replayed ? rank.engine.capture(call) : call)();
    const int before = softgpu::frees;
    first.close();
    expect(softgpu::frees == before, "it does not wait for the device");
  });
  CHECK(softgpu::live_objects == 0);
}

TEST_CASE("replays and eager calls run in the order they were made", "[threads]") {
  run_ranks(1, [](Rank& rank) {
    Communicator comm{rank.options};
    const auto other = harness::make_engine(rank.options.device);
    const Buffer<int> buffer{rank, {7, 0, 0, 0, 0}};
    const auto pass_on = [&](int from, Stream stream) {
      comm.allreduce(buffer.at(from), buffer.at(from + 1), 1, stream);
    };
    const auto replay = other->capture([&] { pass_on(1, other->stream()), pass_on(2, other->stream()); });
    pass_on(0, rank.engine.stream());
    replay();
    pass_on(3, rank.engine.stream());
    expect(buffer.read() == std::vector(5, 7), "each has seen the last one's output");
  });
}

TEST_CASE("for NCCL's callers, a failure ends the process and a late peer has no time limit", "[drop-in]") {
  const Options options = detail::nccl::settings();
  CHECK((options.on_failure == OnFailure::exit_in_call && options.timeout == 0s));
}

TEST_CASE("a launch that fails on one rank fails them all", "[threads]") {
  const std::vector errors = try_ranks(2, [](Rank& rank) {
    rank.options.log = LogLevel::off, rank.options.timeout = 5s;
    Communicator comm{rank.options};
    softgpu::launches_fail = rank.index() == 1;
    error_of([&] { comm.barrier(rank.engine.stream()); });
    rank.engine.synchronize();
    rank.meet();
    comm.check();
  });
  CHECK_THAT(common_error(errors), says("rank 1 failed: HIP failed to launch a collective"));
}

TEST_CASE("whichever call of the runtime fails, all ranks end alike and nothing is left", "[threads]") {
  int set_ups = 0;
  int resources = 0;
  int absorbed = 0;
  for (int nth = 1;; ++nth) {
    bool struck = true;
    const std::vector errors = try_ranks(2, [&](Rank& rank) {
      rank.options.log = LogLevel::off, rank.options.copy_threshold = 1024;
      softgpu::calls_until_failure = rank.index() == 1 ? nth : 0;
      Communicator comm{rank.options};
      const Contexts contexts = comm.make_contexts({.contexts = 2, .signals = 1});
      const Window window = comm.make_window(4096, Memory::device);
      if (rank.index() == 1) struck = std::exchange(softgpu::calls_until_failure, 0) == 0;
    });
    CAPTURE(nth, errors);
    REQUIRE(nothing_is_left());
    if (!struck) break;
    if (errors[1].empty()) {
      ++absorbed;
      CHECK(errors[0] == "");
      continue;
    }
    CHECK_THAT(errors[1], says("the stand-in refuses"));
    // Rank 0 may have finished before rank 1 failed.
    CHECK_THAT(errors[0].empty() ? "rank 1" : errors[0], says("rank 1"));
    ++(errors[1].starts_with("rank 1: ") ? set_ups : resources);
  }
  CHECK((set_ups > 0 && resources > 0 && absorbed > 0));
}

}  // namespace
}  // namespace tutti::test
