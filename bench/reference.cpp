// The reference protocol's host side.

#include "bench/reference.hpp"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "bench/contender.hpp"
#include "bench/wiring.hpp"
#include "lib/runtime/gpu/handles.hpp"

namespace tutti::bench::reference {
namespace {

namespace gpu = detail::gpu;

constexpr int kThreads = 512;

/// The ranks' regions, with their cells cleared. Pinning them takes seconds, so each reference inherits the last one's.
std::vector<std::span<std::byte>> fresh_regions(int ranks) {
  static std::vector<std::span<std::byte>> regions;
  for (void* region = nullptr; std::cmp_less(regions.size(), ranks);) {
    gpu::check(cudaHostAlloc(&region, sizeof(Region), cudaHostAllocMapped), "allocate pinned memory");
    regions.emplace_back(static_cast<std::byte*>(region), sizeof(Region));
  }
  for (const std::span region : regions) std::ranges::fill(region.subspan(offsetof(Region, flag)), std::byte{});
  return regions;
}

class Reference final : public Contender {
 public:
  Reference(int ranks, int blocks) : ranks_(ranks), blocks_(blocks), regions_(fresh_regions(ranks)), wiring_(regions_) {
    for (int rank = 0; rank < ranks; ++rank)
      gpu::check(cudaMemset(counters_.emplace_back(gpu::allocate(sizeof(Counters))).get(), 0, sizeof(Counters)),
                 "clear memory");
    cudaFuncAttributes loaded{};  // a lazy load would wait for the ranks that already spin
    gpu::check(cudaFuncGetAttributes(&loaded, kernel()), "load a kernel");
    gpu::check(cudaDeviceSynchronize(), "clear memory");
    for (int rank = 0; rank < ranks; ++rank)
      proxies_.emplace_back([this, rank](const std::stop_token& stop) { run_proxy(rank, stop); });
  }

  void call(int rank, const Job& job, const std::byte* in, std::byte* out, cudaStream_t stream) override {
    View view{&region(rank), static_cast<Counters*>(counters_[rank].get()), rank};
    int packs = static_cast<int>(job.count * sizeof(bf16) / sizeof(uint4));
    void* arguments[] = {&view, static_cast<void*>(&in), static_cast<void*>(&out), &packs};
    gpu::check(cudaLaunchKernel(kernel(), static_cast<unsigned>(blocks_), kThreads, arguments, 0, stream), "launch");
  }

 private:
  const void* kernel() const { return reinterpret_cast<const void*>(kernel_for(ranks_)); }

  Region& region(int rank) const { return *reinterpret_cast<Region*>(regions_[rank].data()); }

  void post(int rank, int peer, int path, std::uint64_t sequence, std::size_t first, std::size_t packs) const {
    const std::size_t slot = sequence & 1;
    wiring_.put(rank, peer, path, std::as_bytes(std::span{&region(rank).send[slot][first], packs}),
                &region(peer).receive[rank][slot][first], &region(peer).flag[rank][slot][path].value, sequence);
  }

  void run_proxy(int rank, const std::stop_token& stop) const {
    for (std::uint64_t sequence = 1, turn = 0; !stop.stop_requested(); ++turn) {
      const std::uint64_t doorbell =
          std::atomic_ref{region(rank).doorbell[sequence & 1].value}.load(std::memory_order_acquire);
      if (doorbell >> 32 == sequence) {
        const std::size_t packs = doorbell & 0xffffffff;
        for (int step = 1; step < ranks_; ++step) {
          post(rank, (rank + step) % ranks_, 0, sequence, 0, packs / 2);
          post(rank, (rank + step) % ranks_, 1, sequence, packs / 2, packs - packs / 2);
        }
        ++sequence;
      }
      if (turn % 16 == 0) wiring_.drop_completions(rank);
    }
  }

  int ranks_, blocks_;
  std::vector<std::span<std::byte>> regions_;
  Wiring wiring_;
  std::vector<gpu::Memory> counters_;
  std::vector<std::jthread> proxies_;
};

}  // namespace
}  // namespace tutti::bench::reference

std::unique_ptr<tutti::bench::Contender> tutti::bench::make_reference(int ranks, int blocks) {
  return std::make_unique<reference::Reference>(ranks, blocks);
}
