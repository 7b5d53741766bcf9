#pragma once

#include "lib/runtime/copy_engine.hpp"
#include "lib/runtime/gpu/handles.hpp"

namespace tutti::detail {

/// A stream that only copies, which the runtime gives to a copy engine. On AMD GPUs, SDMA queues take its place.
class GpuCopyEngine final : public CopyEngine {
 public:
  /// On the current device, which has this index.
  explicit GpuCopyEngine(int index) : index_(index) {
    // A first copy may load code, and so wait for the very kernel that waits for it.
    constexpr std::size_t kBytes = 4096;
    const gpu::Memory memory = gpu::allocate(2 * kBytes);
    auto* const bytes = static_cast<std::byte*>(memory.get());
    GpuCopyEngine::start(bytes, {bytes + kBytes, kBytes});
    GpuCopyEngine::wait();
  }

  void start(std::byte* to, std::span<const std::byte> from) override {
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;
    gpu::check(TUTTI_GPU(MemcpyAsync)(to, from.data(), from.size(), TUTTI_GPU(MemcpyDefault), stream_.get()), "copy");
  }

  void wait() override {
    const gpu::OutsideCaptures outside;
    gpu::check(TUTTI_GPU(StreamSynchronize)(stream_.get()), "copy");
  }

 private:
  int index_;
  gpu::Queue stream_ = gpu::make_stream();
};

}  // namespace tutti::detail
