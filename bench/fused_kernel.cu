#include "bench/fused.hpp"
#include "tutti/detail/platform/cuda.hpp"

namespace tutti::bench {
namespace {

constexpr int kWords = 4;
constexpr int kThreads = kHidden / 2 / kWords;
using Codec = detail::Codec<detail::Cuda, bf16>;

struct alignas(16) Words {
  std::uint32_t part[kWords];
};

/// A block a row and a pack a thread, which stays in registers: each byte is read once, and there is one barrier.
__global__ void __launch_bounds__(kThreads) norm(Words* data, Words* residual, const Words* weight, float eps) {
  __shared__ float sums[kThreads / 32];  // NOLINT(bugprone-dynamic-static-initializers): it has no initializer
  const unsigned at = blockIdx.x * kThreads + threadIdx.x;
  Words x = data[at];
  Words z = residual[at];
  const Words w = weight[threadIdx.x];
  float a[2];
  float b[2];
  float sum = 0;
  for (int word = 0; word < kWords; ++word) {
    Codec::unpack(x.part[word], a), Codec::unpack(z.part[word], b);
    a[0] += b[0], a[1] += b[1];
    Codec::unpack(z.part[word] = Codec::pack(a), a);
    sum += a[0] * a[0] + a[1] * a[1];
  }
  residual[at] = z;
  for (int mask = 1; mask < 32; mask *= 2) sum += __shfl_xor_sync(~0U, sum, mask);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
  for (const float each : sums) sum += each;
  const float scale = rsqrtf(sum / kHidden + eps);
  for (int word = 0; word < kWords; ++word) {
    Codec::unpack(z.part[word], a), Codec::unpack(w.part[word], b);
    a[0] = a[0] * scale * b[0], a[1] = a[1] * scale * b[1];
    x.part[word] = Codec::pack(a);
  }
  data[at] = x;
}

__global__ void nothing() {}

}  // namespace

void launch_norm(bf16* data, bf16* residual, const bf16* weight, int rows, float eps, Stream stream) {
  norm<<<rows, kThreads, 0, static_cast<cudaStream_t>(stream.handle())>>>(
      reinterpret_cast<Words*>(data), reinterpret_cast<Words*>(residual), reinterpret_cast<const Words*>(weight), eps);
}

void launch_nothing(Stream stream) { nothing<<<1, 1, 0, static_cast<cudaStream_t>(stream.handle())>>>(); }

}  // namespace tutti::bench
