// Times the host platform against MPI, in turns within one run: mpirun -n 2 against-mpi

#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "tutti/tutti.hpp"

namespace {

using Allreduce = std::function<void(const float* in, float* out, int count)>;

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
  const Allreduce ours = [&](const float* in, float* out, int count) { comm.allreduce(in, out, count); };
  const Allreduce theirs = [](const float* in, float* out, int count) {
    MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  };

  if (comm.rank() == 0) fmt::print("{:>10}{:>10}{:>10}{:>11}\n", "bytes", "tutti", "MPI", "MPI/tutti");
  for (const int bytes : {8, 1 << 10, 8 << 10, 48 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}) {
    std::array<double, 9> our_times{};
    std::array<double, 9> their_times{};
    for (std::size_t turn = 0; turn < our_times.size(); ++turn) {
      our_times[turn] = time_calls(ours, bytes / 4, comm.rank(), comm.size());
      their_times[turn] = time_calls(theirs, bytes / 4, comm.rank(), comm.size());
    }
    std::ranges::sort(our_times), std::ranges::sort(their_times);
    const std::size_t median = our_times.size() / 2;
    if (comm.rank() == 0)
      fmt::print("{:10}{:10.2f}{:10.2f}{:11.2f}\n", bytes, our_times[median], their_times[median],
                 their_times[median] / our_times[median]);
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
