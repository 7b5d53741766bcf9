#include "lib/runtime/gpu/api.hpp"
#include "tools/doctor/ordering_kernel.hpp"

namespace tutti::doctor {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads, 1) run_trials(const TUTTI_GRID_CONSTANT Trials trials) {
  run_trial(trials, static_cast<int>(blockIdx.x));
}

}  // namespace

void launch_on_gpu(const Trials& trials, Stream stream) {
  run_trials<<<trials.count, kThreads, 0, static_cast<TUTTI_GPU(Stream_t)>(stream.handle())>>>(trials);
}

}  // namespace tutti::doctor
