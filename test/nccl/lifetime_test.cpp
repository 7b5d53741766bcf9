#include <fstream>
#include <future>

#include "nccl/world.hpp"

namespace tutti::test {
namespace {

constexpr ncclConfig_t kWithoutBlocking{kHeadOf<ncclConfig_t>, 0};

void await_set_up(ncclComm_t comm) {
  await("it is set up", [&] { return state_of(comm) != ncclInProgress; });
  require(state_of(comm));
}

/// Of each rank's number in the world, plus one.
int sum_over(Rank& rank, ncclComm_t comm) {
  const Buffer<int> buffer{rank, {rank.index() + 1}};
  if (comm) require(ncclAllReduce(buffer.at(), buffer.at(), 1, ncclInt32, ncclSum, comm, stream_of(rank)));
  return buffer.read()[0];
}

TEST_CASE("one thread sets up several ranks in a group, and calls on all of them") {
  const bool all_at_once = GENERATE(false, true);
  const ncclUniqueId id = fresh_id();
  std::array<ncclComm_t, 2> comms{};
  if (all_at_once) {
    require(ncclCommInitAll(comms.data(), 2, std::array{0, 0}.data()));
  } else {
    ncclGroupStart();
    for (const int index : {0, 1}) require(ncclCommInitRankScalable(&comms[index], 2, index, 1, &id, nullptr));
    require(ncclGroupEnd());
  }
  run_ranks(1, [&](Rank& rank) {
    const auto other = harness::make_engine(rank.options.device);
    const Buffer<int> buffer{rank, {5, 3}};
    ncclGroupStart();
    ncclAllReduce(buffer.at(0), buffer.at(0), 1, ncclInt32, ncclMin, comms[0], stream_of(rank));
    ncclAllReduce(buffer.at(1), buffer.at(1), 1, ncclInt32, ncclMin, comms[1],
                  static_cast<ncclStream_t>(other->stream().handle()));
    require(ncclGroupEnd());
    other->synchronize();
    expect(buffer.read() == std::vector{3, 3}, "both have the least");
  });
  for (ncclComm_t comm : comms) require(ncclCommDestroy(comm));
}

TEST_CASE("set-up and split need not block") {
  const ncclUniqueId id = fresh_id();
  run_ranks(3, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    if (rank.index() != 0) rank.meet();
    expect(ncclCommInitRankConfig(&comm, 3, id, rank.index(), &kWithoutBlocking) == ncclInProgress,
           "it has only begun");
    if (rank.index() == 0) expect(state_of(comm) == ncclInProgress, "it waits for the others"), rank.meet();
    await_set_up(comm);
    ncclComm_t pair = comm;
    expect(ncclCommSplit(comm, rank.index() == 1 ? -1 : 4, -rank.index(), &pair, nullptr) == ncclInProgress,
           "so has this");
    await_set_up(comm);
    int place = -1;
    if (pair) await_set_up(pair), require(ncclCommUserRank(pair, &place));
    expect(place == std::array{1, -1, 0}[rank.index()], "ranks follow the keys");
    expect(sum_over(rank, pair) == (pair ? 4 : 2) && sum_over(rank, comm) == 6, "both work");
    require(ncclCommDestroy(pair)), require(ncclCommDestroy(comm));
  });
}

TEST_CASE("ranks shrink a communicator without the one that they leave out") {
  run_world(3, [](Rank& rank, ncclComm_t comm) {
    ncclComm_t rest = nullptr;
    const int excluded = 0;
    if (rank.index() != excluded) require(ncclCommShrink(comm, &excluded, 1, &rest, nullptr, 0));
    expect(sum_over(rank, rest) == (rest ? 5 : 1), "the rest work");
    require(ncclCommDestroy(rest));
  });
}

TEST_CASE("ranks shrink a communicator that has failed, or abort it as they do") {
  const int flags = GENERATE(0, 1);
  const ncclUniqueId id = fresh_id();
  run_ranks(3, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    ncclComm_t rest = nullptr;
    require(ncclCommInitRank(&comm, 3, id, rank.index()));
    const int excluded = 1;
    if (rank.meet(); flags == 0 && rank.index() == excluded) require(ncclCommAbort(std::exchange(comm, nullptr)));
    if (flags == 0 && comm) await("it fails", [&] { return state_of(comm) == ncclRemoteError; });
    if (rank.index() != excluded) require(ncclCommShrink(comm, &excluded, 1, &rest, nullptr, flags));
    if (comm) await("it has failed", [&] { return state_of(comm) == ncclRemoteError; });
    expect(sum_over(rank, rest) == (rest ? 4 : 2), "the rest work");
    rank.meet();
    require(ncclCommDestroy(rest)), require(ncclCommDestroy(comm));
  });
}

TEST_CASE("another thread's abort frees a waiting call, and the peers hear of it") {
  const ncclUniqueId id = fresh_id();
  run_ranks(2, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, 2, id, rank.index()));
    const Buffer<int> buffer{rank, {1}};
    if (rank.index() == 1) {
      await("it hears", [&] { return state_of(comm) == ncclRemoteError; });
      expect(ncclBcast(buffer.at(), 1, ncclInt32, 0, comm, stream_of(rank)) == ncclRemoteError, "calls fail");
      return require(ncclCommAbort(comm));
    }
    const auto wait = rank.engine.capture([&] { ncclRecv(buffer.at(), 1, ncclInt32, 1, comm, stream_of(rank)); });
    const std::jthread watchdog{[&] { std::this_thread::sleep_for(100ms), ncclCommAbort(comm); }};
    wait(), rank.engine.synchronize();
    wait(), rank.engine.synchronize();  // its graph is still valid
  });
}

int count_regions() {
  std::ifstream maps{"/proc/self/maps"};
  int regions = 0;
  for (std::string line; std::getline(maps, line);) regions += line.find("memfd:tutti") != std::string::npos;
  return regions;
}

TEST_CASE("an aborted communicator's memory goes after its last graph") {
  if (environment().device.platform == Device::Platform::hip) return;  // which tells nobody of a graph's end
  // A set-up frees what earlier communicators no longer need.
  const auto regions_left = [] { return run_world(1, [](Rank&, ncclComm_t) {}), count_regions(); };
  await("earlier tests have left nothing", [&] { return regions_left() == 0; });
  run_ranks(1, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, 1, fresh_id(), 0));
    const Buffer<int> buffer{rank, {1, 2}};
    const auto graph = rank.engine.capture(
        [&] { ncclAllReduce(buffer.at(0), buffer.at(1), 1, ncclInt32, ncclSum, comm, stream_of(rank)); });
    require(ncclCommAbort(comm));
    require(ncclCommInitRank(&comm, 1, fresh_id(), 0)), require(ncclCommDestroy(comm));
    expect((count_regions() != 0) == on_gpu(), "a graph keeps it");
  });
  await("it is freed", [&] { return regions_left() == 0; });
}

TEST_CASE("another thread's abort frees a set-up that waits for a rank that never comes") {
  const int index = GENERATE(0, 1);
  const ncclUniqueId id = fresh_id();
  ncclComm_t comm = nullptr;
  ncclGroupStart();
  require(ncclCommInitRank(&comm, 2, id, index));
  auto watchdog =
      std::async(std::launch::async, [comm] { return std::this_thread::sleep_for(100ms), ncclCommAbort(comm); });
  CHECK(ncclGroupEnd() == ncclSystemError);
  CHECK(std::string{ncclGetLastError(nullptr)} == "ncclGroupEnd: the set-up was aborted");
  CHECK(comm == nullptr);
  CHECK(watchdog.get() == ncclSuccess);
}

TEST_CASE("an aborted set-up that did not block gives up its address") {
  const ncclUniqueId id = fresh_id();
  const CapturedLog log;
  ncclComm_t first = nullptr;
  REQUIRE(ncclCommInitRankConfig(&first, 2, id, 0, &kWithoutBlocking) == ncclInProgress);
  require(ncclCommAbort(first));
  log.await("ncclCommInitRankConfig: the set-up was aborted");
  run_world(2, [](Rank& rank, ncclComm_t comm) { expect(sum_over(rank, comm) == 3, "the same id serves again"); }, id);
}

TEST_CASE("aborting a communicator frees a split of it that waits for a rank that never comes") {
  const ncclUniqueId id = fresh_id();
  run_ranks(2, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, 2, id, rank.index()));
    if (rank.meet(); rank.index() == 0) {
      ncclComm_t child = nullptr;
      const std::jthread watchdog{[&] { std::this_thread::sleep_for(100ms), ncclCommAbort(comm); }};
      expect(ncclCommSplit(comm, 0, 0, &child, nullptr) != ncclSuccess && !child, "it makes nothing");
    }
    if (rank.meet(); rank.index() == 1) require(ncclCommAbort(comm));
  });
}

TEST_CASE("a communicator that is suspended and resumed says so, and works on") {
  run_world(2, [](Rank& rank, ncclComm_t comm) {
    const auto stat = [&](ncclCommMemStat_t which) {
      std::uint64_t value = 77;
      require(ncclCommMemStats(comm, which, &value));
      return value;
    };
    require(ncclCommSuspend(comm, 1));
    expect(stat(ncclStatGpuMemSuspended) == 1 && stat(ncclStatGpuMemSuspend) == 0, "it has nothing to give back");
    require(ncclCommResume(comm));
    expect(stat(ncclStatGpuMemSuspended) == 0 && sum_over(rank, comm) == 3, "it is awake");
    expect(stat(ncclStatGpuMemTotal) == stat(ncclStatGpuMemPersist) && (stat(ncclStatGpuMemTotal) != 0) == on_gpu(),
           "only a GPU's communicator holds a GPU's memory");
  });
}

TEST_CASE("no more of a caller's struct is read or written than its version has") {
  // What lies beyond `size` would be refused if it were read.
  ncclConfig_t config{
      .head = {offsetof(ncclConfig_t, netName), ncclStructHead::kMagic, 21400}, .netName = "none", .trafficClass = 999};
  SECTION("2.14, which ends before the network's name") {}
  SECTION("2.18, which has padding where the traffic class now is") {
    config.head = {sizeof config, ncclStructHead::kMagic, 21800}, config.netName = nullptr;
  }
  ncclComm_t comm = nullptr;
  require(ncclCommInitRankConfig(&comm, 1, fresh_id(), 0, &config));

  ncclCommProperties_t properties{.head = kHeadOf<ncclCommProperties_t>, .deviceApiSupport = true, .nLsaTeams = 77};
  properties.head.size = offsetof(ncclCommProperties_t, nLsaTeams);
  require(ncclCommQueryProperties(comm, &properties));
  CHECK(properties.nRanks == 1);
  CHECK(!properties.deviceApiSupport);
  CHECK(properties.nLsaTeams == 77);
  require(ncclCommDestroy(comm));
}

TEST_CASE("encryption is refused, rather than promised and left out") {
  ncclEncryptionConfig_t config{kHeadOf<ncclEncryptionConfig_t>};
  CHECK(ncclSetEncryption(&config) == ncclSuccess);
  config.mode = 1, config.psk = "a key";
  CHECK(ncclSetEncryption(&config) == ncclInvalidUsage);
  CHECK_THAT(last_error(), says("ncclSetEncryption: tutti, which stands in for NCCL here, cannot encrypt"));
}

}  // namespace
}  // namespace tutti::test
