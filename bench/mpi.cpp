// Times the host platform against MPI, in turns within one run: mpirun -n 2 against-mpi

#include <fmt/ranges.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tutti/tutti.hpp"

namespace {

using Allreduce = std::function<void(const float* in, float* out, int count)>;

/// The least that two processes of one machine must do: each copies its input to shared memory, and adds the other's.
class Floor {
 public:
  explicit Floor(int rank) : rank_(rank) {
    MPI_Aint bytes = rank == 0 ? 2 * sizeof(Ring) + alignof(Ring) : 0;
    int unit = 1;
    void* memory = nullptr;
    MPI_Win_allocate_shared(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&memory), &window_);
    MPI_Win_shared_query(window_, 0, &bytes, &unit, static_cast<void*>(&memory));
    auto room = static_cast<std::size_t>(bytes);
    rings_ = static_cast<Ring*>(std::align(alignof(Ring), 2 * sizeof(Ring), memory, room));
    rings_[rank].written = 0;
    MPI_Barrier(MPI_COMM_WORLD);
  }
  ~Floor() { MPI_Win_free(&window_); }
  Floor(const Floor&) = delete;
  Floor& operator=(const Floor&) = delete;

#ifdef __x86_64__
  [[gnu::target_clones("avx2", "default")]]
#endif
  void allreduce(const float* in, float* out, int count) {
    Ring& own = rings_[rank_];
    const Ring& theirs = rings_[1 - rank_];
    const int chunks = (count + kChunk - 1) / kChunk;
    const auto length = [&](int chunk) { return std::min(kChunk, count - chunk * kChunk); };
    for (int step = 0; step < chunks + kLag; ++step) {
      if (step < chunks) {
        std::copy_n(&in[std::ptrdiff_t{step} * kChunk], length(step), own.data[(first_ + step) % kChunks]);
        own.written.store(first_ + step + 1, std::memory_order_release);
      }
      const int chunk = step - kLag;
      if (chunk < 0) continue;
      while (theirs.written.load(std::memory_order_acquire) <= first_ + chunk) continue;
      const std::ptrdiff_t at = std::ptrdiff_t{chunk} * kChunk;
      const float* const terms = theirs.data[(first_ + chunk) % kChunks];
      for (int i = 0, end = length(chunk); i < end; ++i) out[at + i] = in[at + i] + terms[i];
    }
    first_ += chunks;
  }

 private:
  static constexpr int kChunk = 8192, kChunks = 16, kLag = 4;

  struct Ring {
    alignas(128) std::atomic<std::int64_t> written;
    alignas(128) float data[kChunks][kChunk];
  };

  int rank_;
  MPI_Win window_{};
  Ring* rings_ = nullptr;
  std::int64_t first_ = 0;
};

/// Microseconds a call, of the slowest rank. Throws if the last result is wrong.
double time_calls(const Allreduce& allreduce, int count, int rank, int size) {
  const int calls = std::clamp(4'000'000 / count, 10, 2000);
  std::vector<float> in(static_cast<std::size_t>(count));
  std::vector<float> out(in.size());
  for (int i = 0; i < count; ++i) in[i] = static_cast<float>(i % 1000 + rank);
  allreduce(in.data(), out.data(), count);
  const double start = MPI_Wtime();
  for (int call = 0; call < calls; ++call)
    in[0] = static_cast<float>(calls - 1 - call + rank), allreduce(in.data(), out.data(), count);
  double time = (MPI_Wtime() - start) * 1e6 / calls;
  const int ranks_sum = size * (size - 1) / 2;
  for (int i = 0; i < count; ++i)
    if (out[i] != static_cast<float>(i % 1000 * size + ranks_sum)) throw tutti::Error("a result is wrong\n");
  MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time;
}

void run() {
  tutti::Options options = tutti::Options::from_env();
  options.allgather = [](const void* in, void* out, std::size_t bytes) {
    MPI_Allgather(in, static_cast<int>(bytes), MPI_BYTE, out, static_cast<int>(bytes), MPI_BYTE, MPI_COMM_WORLD);
  };
  tutti::Communicator comm{options};
  std::vector<Allreduce> contenders{[&](const float* in, float* out, int count) { comm.allreduce(in, out, count); },
                                    [](const float* in, float* out, int count) {
                                      MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
                                    }};
  std::optional<Floor> floor;
  if (comm.size() == 2 && comm.describe()[0].kind == tutti::PathKind::shm)
    contenders.emplace_back(std::bind_front(&Floor::allreduce, &floor.emplace(comm.rank())));

  if (comm.rank() == 0)
    fmt::print("{:>10}{:>11}{:>10}{:>10}{:>10}\n", "bytes", "MPI/tutti", "tutti", "MPI", floor ? "floor" : "");
  for (const int bytes : {8, 1 << 10, 8 << 10, 48 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}) {
    constexpr int kTurns = 9;
    std::vector<std::array<double, kTurns>> times(contenders.size());
    for (int turn = 0; turn < kTurns; ++turn)
      for (std::size_t i = 0; i < contenders.size(); ++i)
        times[i][turn] = time_calls(contenders[i], bytes / 4, comm.rank(), comm.size());
    std::vector<double> medians(times.size());
    std::ranges::transform(times, medians.begin(), [](auto& all) { return std::ranges::sort(all), all[kTurns / 2]; });
    if (comm.rank() == 0) fmt::print("{:10}{:11.2f}{:10.2f}\n", bytes, medians[1] / medians[0], fmt::join(medians, ""));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  run();
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
