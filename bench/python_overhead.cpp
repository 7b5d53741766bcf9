// The C++ side of python_overhead.py, which loads it: the same calls on the same buffers, in a loop of C++.

#include <chrono>
#include <string_view>

#include "tutti/tutti.hpp"

/// Seconds that the calling thread spends on each call, on one rank with rows of `width` f32. The buffers are apart.
extern "C" double time_in_cpp(int on_gpu, const char* name, int calls, float* x, float* out, float* residual,
                              const float* weight, std::int64_t* index, std::size_t width, CUstream_st* stream) {
  static tutti::Communicator host{tutti::Options{}};
  const auto gpu = []() -> tutti::Communicator& {
    // Never destroyed, since the GPU's runtime may go first.
    static auto* const made = new tutti::Communicator{tutti::Options{.device = tutti::Device::cuda(0)}};
    return *made;
  };
  tutti::Communicator& comm = on_gpu ? gpu() : host;
  const auto time = [&](auto call) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count() / calls;
  };
  const std::string_view call = name;
  if (call == "allreduce") return time([&] { comm.allreduce(x, x, width, stream); });
  if (call == "allreduce, out") return time([&] { comm.allreduce(x, out, width, stream); });
  if (call == "allgather, out") return time([&] { comm.allgather(x, out, width, stream); });
  if (call == "reduce_scatter, out") return time([&] { comm.reduce_scatter(x, out, width, tutti::Op::sum, stream); });
  if (call == "broadcast") return time([&] { comm.broadcast(x, x, width, 0, stream); });
  if (call == "alltoall") return time([&] { comm.alltoall(x, x, width, stream); });
  if (call == "allreduce_rmsnorm")
    return time([&] { comm.allreduce_rmsnorm(x, x, residual, weight, 1, width, {}, stream); });
  if (call == "argmax, out") return time([&] { comm.argmax(x, index, 1, width, stream); });
  if (call == "barrier") return time([&] { comm.barrier(stream); });
  return time([&] { comm.send(x, width, 0, stream), comm.recv(out, width, 0, stream); });
}
