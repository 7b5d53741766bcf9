#include "bench/instruments.hpp"
#include "tutti/detail/platform/cuda.hpp"

namespace tutti::bench {
namespace {

using detail::Cuda;

constexpr long long kSpinCycles = 20'000'000'000;  // about ten seconds
constexpr unsigned kReshapeThreads = 256;

__global__ void nothing() {}

__global__ void stamp(std::uint64_t* to) {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  *to = now;
}

__global__ void echo(std::uint64_t* ping, const std::uint64_t* pong, std::uint64_t rounds) {
  const long long start = clock64();
  for (std::uint64_t round = 1; round <= rounds; ++round) {
    Cuda::store_relaxed(ping, round);
    while (Cuda::load_relaxed(pong) != round)
      if (clock64() - start > kSpinCycles) __trap();
  }
}

/// Blocks are laid out as [rank][row][extent].
__global__ void reshape(const uint4* from, uint4* to, unsigned row_packs) {
  const unsigned pack = blockIdx.x * kReshapeThreads + threadIdx.x;
  if (pack < row_packs)
    to[(blockIdx.y * gridDim.z + blockIdx.z) * row_packs + pack] =
        from[(blockIdx.z * gridDim.y + blockIdx.y) * row_packs + pack];
}

}  // namespace

void load_instruments() {
  cudaFuncAttributes loaded{};
  cudaFuncGetAttributes(&loaded, nothing), cudaFuncGetAttributes(&loaded, stamp);
  cudaFuncGetAttributes(&loaded, echo), cudaFuncGetAttributes(&loaded, reshape);
}

void launch_nothing(cudaStream_t stream) { nothing<<<1, 1, 0, stream>>>(); }

void launch_stamp(std::uint64_t* to, cudaStream_t stream) { stamp<<<1, 1, 0, stream>>>(to); }

void launch_echo(std::uint64_t* ping, const std::uint64_t* pong, std::uint64_t rounds, cudaStream_t stream) {
  echo<<<1, 1, 0, stream>>>(ping, pong, rounds);
}

void launch_reshape(const void* from, void* to, std::size_t ranks, std::size_t rows, std::size_t row_bytes,
                    cudaStream_t stream) {
  const auto packs = static_cast<unsigned>(row_bytes / sizeof(uint4));
  const dim3 grid((packs + kReshapeThreads - 1) / kReshapeThreads, rows, ranks);
  reshape<<<grid, kReshapeThreads, 0, stream>>>(static_cast<const uint4*>(from), static_cast<uint4*>(to), packs);
}

}  // namespace tutti::bench
