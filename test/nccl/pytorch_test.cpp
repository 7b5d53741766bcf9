// The calls that PyTorch's "nccl2" back end makes, which is what "nccl" means from 2.15 on, in the order of a job.

#include <numeric>

#include "nccl/world.hpp"

namespace tutti::test {
namespace {

constexpr int kRanks = 3;

/// PyTorch polls the communicator after any call that says it is in progress.
void finish(ncclComm_t comm, ncclResult_t result) {
  if (result == ncclInProgress) await("the call ends", [&] { return (result = state_of(comm)) != ncclInProgress; });
  require(result);
}

/// What the back end does for each method of a process group, on one element for each rank.
class ProcessGroup {
 public:
  ProcessGroup(Rank& rank, ncclComm_t comm, const ncclCollConfig_t* config)
      : comm_(comm), stream_(stream_of(rank)), config_(config) {
    require(ncclCommUserRank(comm, &rank_)), require(ncclCommCount(comm, &size_));
  }

  void all_reduce(float* data, ncclRedOp_t op) const {
    finish(comm_, config_ ? ncclAllReduceConfig(data, data, 1, ncclFloat32, op, comm_, stream_, config_)
                          : ncclAllReduce(data, data, 1, ncclFloat32, op, comm_, stream_));
  }
  void broadcast(float* data, int root) const {
    finish(comm_, config_ ? ncclBroadcastConfig(data, data, 1, ncclFloat32, root, comm_, stream_, config_)
                          : ncclBcast(data, 1, ncclFloat32, root, comm_, stream_));
  }
  void all_gather_single(const float* in, float* out) const {
    finish(comm_, config_ ? ncclAllGatherConfig(in, out, 1, ncclFloat32, comm_, stream_, config_)
                          : ncclAllGather(in, out, 1, ncclFloat32, comm_, stream_));
  }
  void reduce_scatter_single(const float* in, float* out) const {
    finish(comm_, config_ ? ncclReduceScatterConfig(in, out, 1, ncclFloat32, ncclSum, comm_, stream_, config_)
                          : ncclReduceScatter(in, out, 1, ncclFloat32, ncclSum, comm_, stream_));
  }
  void all_to_all_single(const float* in, float* out) const {
    finish(comm_, config_ ? ncclAlltoAllConfig(in, out, 1, ncclFloat32, comm_, stream_, config_)
                          : ncclAlltoAll(in, out, 1, ncclFloat32, comm_, stream_));
  }
  void gather_single(const float* in, float* out, int root) const {
    finish(comm_, config_ ? ncclGatherConfig(in, out, 1, ncclFloat32, root, comm_, stream_, config_)
                          : ncclGather(in, out, 1, ncclFloat32, root, comm_, stream_));
  }

  // The forms that take lists or split sizes are groups, with a call for each rank.

  void all_gather(const float* in, float* out) const {
    for_each_rank([&](int root) { require(ncclBroadcast(in, out + root, 1, ncclFloat32, root, comm_, stream_)); });
  }
  void reduce_scatter(const float* in, float* out) const {
    for_each_rank([&](int root) {
      float* const place = root == rank_ ? out : nullptr;
      require(config_ ? ncclReduceConfig(in + root, place, 1, ncclFloat32, ncclSum, root, comm_, stream_, config_)
                      : ncclReduce(in + root, place, 1, ncclFloat32, ncclSum, root, comm_, stream_));
    });
  }
  /// Only the next rank gets an element. The splits of size 0 are sent too.
  void uneven_all_to_all(const float* in, float* out) const {
    for_each_rank([&](int peer) {
      require(ncclSend(in, peer == (rank_ + 1) % size_ ? 1 : 0, ncclFloat32, peer, comm_, stream_));
      require(ncclRecv(out, rank_ == (peer + 1) % size_ ? 1 : 0, ncclFloat32, peer, comm_, stream_));
    });
  }

 private:
  void for_each_rank(const std::function<void(int)>& call) const {
    require(ncclGroupStart());
    for (int rank = 0; rank < size_; ++rank) call(rank);
    finish(comm_, ncclGroupEnd());
  }

  ncclComm_t comm_;
  ncclStream_t stream_;
  const ncclCollConfig_t* config_;
  int rank_ = 0, size_ = 0;
};

void check_collectives(Rank& rank, ncclComm_t comm, const ncclCollConfig_t* config) {
  const ProcessGroup group{rank, comm, config};
  const int own = rank.index();
  // Rank r's input is 10r + 1, 10r + 2, 10r + 3. Outputs follow it, and begin as the same numbers counted on.
  std::vector<float> right(21);
  std::iota(right.begin(), right.end(), static_cast<float>(10 * own + 1));
  const Buffer buffer{rank, right};
  const float half = 0.5F;
  ncclRedOp_t halved_sum{};
  require(ncclRedOpCreatePreMulSum(&halved_sum, &half, ncclFloat32, ncclScalarHostImmediate, comm));
  rank.meet();

  group.all_reduce(buffer.at(3), ncclAvg);
  group.all_reduce(buffer.at(4), halved_sum), require(ncclRedOpDestroy(halved_sum, comm));
  group.broadcast(buffer.at(5), 2);
  group.all_gather_single(buffer.at(0), buffer.at(6));
  group.all_gather(buffer.at(1), buffer.at(9));
  group.all_to_all_single(buffer.at(0), buffer.at(12));
  group.reduce_scatter_single(buffer.at(0), buffer.at(15));
  group.reduce_scatter(buffer.at(0), buffer.at(16));
  group.uneven_all_to_all(buffer.at(0), buffer.at(17));
  group.gather_single(buffer.at(2), own == 1 ? buffer.at(18) : nullptr, 1);

  const auto r = static_cast<float>(own);
  const auto previous = static_cast<float>((own + kRanks - 1) % kRanks);
  std::ranges::copy(std::vector<float>{14, 22.5, 26, /**/ 1, 11, 21, /**/ 2, 12, 22, /**/ r + 1, r + 11, r + 21, /**/
                                       33 + 3 * r, 33 + 3 * r, 10 * previous + 1},
                    &right[3]);
  if (own == 1) std::ranges::copy(std::array{3.F, 13.F, 23.F}, &right[18]);
  expect(buffer.read() == right, "every collective is right");
}

/// Every rank of the parent takes part, and rank 1 is in no new group.
void check_new_group(Rank& rank, ncclComm_t parent, const ncclConfig_t& config) {
  ncclComm_t child = nullptr;
  finish(parent, ncclCommSplit(parent, rank.index() == 1 ? -1 : 0, rank.index(), &child, &config));
  if (child) finish(child, state_of(child));
  const Buffer<float> buffer{rank, {static_cast<float>(rank.index() + 1)}};
  if (child) ProcessGroup{rank, child, nullptr}.all_reduce(buffer.at(), ncclSum);
  expect(buffer.read()[0] == (rank.index() == 1 ? 2.F : 4.F), "the new group sums over its members");
  if (child) finish(child, ncclCommDestroy(child));
}

/// Each segment of a memory pool is registered. PyTorch takes a null window to mean that there is no symmetric memory.
void check_memory_pool(Rank& rank, ncclComm_t comm) {
  void* segment = nullptr;
  void* registration = nullptr;
  void* window = comm;
  require(ncclMemAlloc(&segment, 2 << 20));
  require(ncclCommRegister(comm, segment, 2 << 20, &registration));
  finish(comm, ncclCommWindowRegister(comm, segment, 2 << 20, &window, 1));
  expect(!window, "there is no window");
  rank.meet();
  ProcessGroup{rank, comm, nullptr}.all_reduce(static_cast<float*>(segment), ncclSum);
  rank.engine.synchronize(), rank.meet();
  require(ncclCommDeregister(comm, registration)), require(ncclMemFree(segment));
}

TEST_CASE("the calls of PyTorch's nccl2 back end are served", "[drop-in]") {
  int version = 0;
  require(ncclGetVersion(&version));
  CHECK(version >= 23100);  // or it refuses a collective's config

  // Its struct is longer than the part that tutti knows.
  struct {
    ncclConfig_t known{kHeadOf<ncclConfig_t>};
    const char* name = "default_pg";
    std::array<int, 16> rest{};
  } config;
  config.known.head.size = sizeof config;
  config.known.blocking = GENERATE(INT_MIN, 0);
  const ncclCollConfig_t call_config{kHeadOf<ncclCollConfig_t>};
  const ncclUniqueId id = fresh_id();

  run_ranks(kRanks, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    const ncclResult_t begun = ncclCommInitRankConfig(&comm, kRanks, id, rank.index(), &config.known);
    finish(comm, begun);
    std::atomic<bool> watchdog_saw_error = false;
    {
      const std::jthread watchdog{[&](const std::stop_token& stop) {
        for (ncclResult_t state{}; !stop.stop_requested(); std::this_thread::sleep_for(10ms))
          if (ncclCommGetAsyncError(comm, &state) || (state != ncclSuccess && state != ncclInProgress))
            watchdog_saw_error = true;
      }};
      check_collectives(rank, comm, nullptr);
      check_new_group(rank, comm, config.known);
      check_memory_pool(rank, comm);
      require(ncclCommSuspend(comm, 1)), require(ncclCommResume(comm));
      check_collectives(rank, comm, &call_config);
      rank.meet();
    }
    expect(!watchdog_saw_error, "the watchdog is content");
    rank.meet();
    finish(comm, ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace tutti::test
