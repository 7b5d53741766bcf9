#include <cuda_bf16.h>

#include "bench/reference.hpp"
#include "tutti/detail/platform/cuda.hpp"

namespace tutti::bench::reference {
namespace {

using detail::Cuda;

constexpr long long kSpinCycles = 20'000'000'000;  // about ten seconds

template <int Ranks>
__device__ uint4 sum_in_rank_order(const uint4 (&packs)[Ranks]) {
  uint4 out;
  for (int pair = 0; pair < 4; ++pair) {
    float2 sum = {0, 0};
    for (const uint4& pack : packs) {
      const float2 next = __bfloat1622float2(reinterpret_cast<const __nv_bfloat162*>(&pack)[pair]);
      sum = {sum.x + next.x, sum.y + next.y};
    }
    reinterpret_cast<__nv_bfloat162*>(&out)[pair] = __float22bfloat162_rn(sum);
  }
  return out;
}

__device__ uint4 load_fresh(const uint4& pack) {
  const auto words = Cuda::load_words<detail::Pack<std::uint64_t, 2>>(reinterpret_cast<const std::byte*>(&pack));
  return __builtin_bit_cast(uint4, words);
}

__device__ void await(const Cell& flag, std::uint32_t sequence) {
  for (const long long start = clock64(); Cuda::load_acquire(&flag.value) != sequence;)
    if (clock64() - start > kSpinCycles) __trap();
}

template <int Ranks>
__global__ void one_shot(View view, const uint4* in, uint4* out, int packs) {
  Region& region = *view.region;
  volatile Counters& counters = *view.counters;
  const std::uint32_t sequence = counters.sequence + 1;
  const std::uint32_t slot = sequence & 1;
  const int thread = Cuda::thread();
  const int first = Cuda::block() * Cuda::threads() + thread;
  const int stride = static_cast<int>(gridDim.x) * Cuda::threads();
  if (counters.poisoned) return;

  for (int i = first; i < packs; i += stride) region.send[slot][i] = in[i];
  __threadfence_system();
  __syncthreads();
  if (thread == 0 && (atomicAdd(&view.counters->staged, 1) + 1) % gridDim.x == 0) {
    Cuda::store_relaxed(&region.packs[slot].value, packs);
    __threadfence_system();
    Cuda::store_relaxed(&region.doorbell[slot].value, std::uint64_t{sequence} << 32 | packs);
  }
  __syncwarp();
  if (thread < Ranks && thread != view.rank)
    for (const Cell& flag : region.flag[thread][slot]) await(flag, sequence);
  __syncthreads();
  if (counters.poisoned) return;

  for (int i = first; i < packs; i += stride) {
    const uint4 own = in[i];
    uint4 all[Ranks];
    for (int rank = 0; rank < Ranks; ++rank)
      all[rank] = rank == view.rank ? own : load_fresh(region.receive[rank][slot][i]);
    out[i] = sum_in_rank_order(all);
  }
  __threadfence();
  __syncthreads();
  if (thread == 0 && (atomicAdd(&view.counters->finished, 1) + 1) % gridDim.x == 0) {
    __threadfence();
    if (Cuda::load_relaxed(&region.error.value) == 0) counters.sequence = sequence;
  }
}

}  // namespace

Kernel kernel_for(int ranks) { return ranks == 2 ? one_shot<2> : one_shot<4>; }

}  // namespace tutti::bench::reference
