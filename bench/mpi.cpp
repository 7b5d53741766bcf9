// Times the host platform against MPI, in turns within one run: mpirun -n 2 against-mpi [bell|random|RECORDING]...
// It sums the bf16 values of each input that is named, or else floats.

#include <fmt/ranges.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/inputs.hpp"
#include "tutti/tutti.hpp"

#ifdef __x86_64__
#define WITH_AVX2 [[gnu::target_clones("avx2", "default")]]
#else
#define WITH_AVX2
#endif

namespace {

using tutti::bf16;

template <class T>
using Allreduce = std::function<void(const T* in, T* out, int count)>;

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

  WITH_AVX2 void allreduce(const float* in, float* out, int count) {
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

/// What a rank reduces, and the check of its result.
template <class T>
struct Data {
  std::function<std::vector<T>(int count)> input;
  std::function<bool(std::span<const T> out)> is_right;
};

/// Microseconds a call, of the slowest rank. Throws if the last result is wrong.
template <class T>
double time_calls(const Allreduce<T>& allreduce, const Data<T>& data, int count) {
  const int calls = std::clamp(16'000'000 / (count * int{sizeof(T)}), 10, 2000);
  std::vector<T> in = data.input(count);
  std::vector<T> out(in.size());
  allreduce(in.data(), out.data(), count);
  const T first = std::exchange(in[0], T{});  // so that an earlier call's result would be wrong
  const double start = MPI_Wtime();
  for (int call = 1; call <= calls; ++call) {
    if (call == calls) in[0] = first;
    allreduce(in.data(), out.data(), count);
  }
  double time = (MPI_Wtime() - start) * 1e6 / calls;
  if (!data.is_right(out)) throw tutti::Error("a result is wrong\n");
  MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time;
}

template <class T>
void compare(tutti::Communicator& comm, const Data<T>& data, MPI_Datatype type, MPI_Op sum,
             const Allreduce<T>& floor = {}) {
  std::vector<Allreduce<T>> contenders{
      [&](const T* in, T* out, int count) { comm.allreduce(in, out, count); },
      [=](const T* in, T* out, int count) { MPI_Allreduce(in, out, count, type, sum, MPI_COMM_WORLD); }};
  if (floor) contenders.push_back(floor);

  if (comm.rank() == 0)
    fmt::print("{:>10}{:>11}{:>10}{:>10}{:>10}\n", "bytes", "MPI/tutti", "tutti", "MPI", floor ? "floor" : "");
  for (const int bytes : {8, 1 << 10, 8 << 10, 48 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}) {
    constexpr int kTurns = 9;
    std::vector<std::array<double, kTurns>> times(contenders.size());
    for (int turn = 0; turn < kTurns; ++turn)
      for (std::size_t i = 0; i < contenders.size(); ++i)
        times[i][turn] = time_calls(contenders[i], data, bytes / int{sizeof(T)});
    std::vector<double> medians(times.size());
    std::ranges::transform(times, medians.begin(), [](auto& all) { return std::ranges::sort(all), all[kTurns / 2]; });
    if (comm.rank() == 0) fmt::print("{:10}{:11.2f}{:10.2f}\n", bytes, medians[1] / medians[0], fmt::join(medians, ""));
  }
}

void compare_on_floats(tutti::Communicator& comm) {
  const int size = comm.size();
  const auto ramp = [](std::size_t count, int factor, int offset) {
    std::vector<float> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 1000 * factor + offset);
    return values;
  };
  const Data<float> data{
      [&](int count) { return ramp(count, 1, comm.rank()); },
      [&](auto out) { return std::ranges::equal(out, ramp(out.size(), size, size * (size - 1) / 2)); }};
  if (size != 2 || comm.describe()[0].kind != tutti::PathKind::shm) return compare(comm, data, MPI_FLOAT, MPI_SUM);
  Floor floor{comm.rank()};
  compare<float>(comm, data, MPI_FLOAT, MPI_SUM, std::bind_front(&Floor::allreduce, &floor));
}

/// MPI has no such type.
WITH_AVX2 void add_bf16(void* terms, void* sums, int* count, MPI_Datatype*) {  // NOLINT(*-non-const-parameter)
  const std::span out{static_cast<bf16*>(sums), static_cast<std::size_t>(*count)};
  std::ranges::transform(out, std::span{static_cast<const bf16*>(terms), out.size()}, out.begin(),
                         [](bf16 a, bf16 b) { return bf16{static_cast<float>(a) + static_cast<float>(b)}; });
}

void compare_on_bf16(tutti::Communicator& comm, const std::string& source) {
  const tutti::bench::Inputs inputs{source, comm.size()};
  const Data<bf16> data{[&](int count) { return inputs.of(comm.rank(), 0, count); },
                        [&](auto out) { return inputs.is_sum(out, 0, comm.size() > 2); }};
  MPI_Op sum{};
  MPI_Op_create(add_bf16, true, &sum);
  compare(comm, data, MPI_UINT16_T, sum);
  MPI_Op_free(&sum);
}

void run(std::span<char*> sources) {
  tutti::Options options = tutti::Options::from_env();
  options.allgather = [](const void* in, void* out, std::size_t bytes) {
    MPI_Allgather(in, static_cast<int>(bytes), MPI_BYTE, out, static_cast<int>(bytes), MPI_BYTE, MPI_COMM_WORLD);
  };
  tutti::Communicator comm{options};
  if (sources.empty()) compare_on_floats(comm);
  for (const char* source : sources) compare_on_bf16(comm, source);
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  run({argv + 1, argv + argc});
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
