#include "lib/runtime/runtime.hpp"

#include <fpu_control.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "kernels/host/kernels.hpp"
#include "lib/base/error.hpp"
#include "lib/base/readable.hpp"
#include "tutti/detail/platform/host.hpp"
#include "tutti/detail/protocol/poison.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tutti::detail {
namespace {

/// Engines often run with subnormals flushed to zero. For its lifetime this gives the thread IEEE arithmetic.
class IeeeMode {
 public:
  IeeeMode() {
    if (saved_ != ieee(saved_)) write(ieee(saved_));
  }
  ~IeeeMode() {
    if (saved_ != ieee(saved_)) write(saved_);
  }
  IeeeMode(const IeeeMode&) = delete;
  IeeeMode& operator=(const IeeeMode&) = delete;

 private:
#ifdef __x86_64__
  static unsigned ieee(unsigned mode) { return (mode & _MM_EXCEPT_MASK) | _MM_MASK_MASK; }
  static unsigned read() { return _mm_getcsr(); }
  static void write(unsigned mode) { _mm_setcsr(mode); }
#else
  static unsigned ieee(unsigned) { return _FPU_DEFAULT; }
  static unsigned read() {
    fpu_control_t mode = 0;
    _FPU_GETCW(mode);
    return mode;
  }
  static void write(fpu_control_t mode) { _FPU_SETCW(mode); }
#endif

  unsigned saved_ = read();
};

struct HostCopyEngine final : CopyEngine {
  void start(std::byte* to, std::span<const std::byte> from) override { std::copy_n(from.data(), from.size(), to); }
  void wait() override {}
};

class HostRuntime final : public Runtime {
 public:
  explicit HostRuntime(std::uint64_t first_position) : state_(state_at(first_position)) {}

  void keep(std::shared_ptr<void> memory) override { kept_.push_back(std::move(memory)); }
  std::byte* expose(std::span<std::byte> memory, std::shared_ptr<void> owner) override {
    return keep(std::move(owner)), memory.data();
  }
  GroupState* state() override { return &state_; }
  int resident_blocks() const override { return 0; }
  std::byte* allocate(std::size_t bytes) override { return memory_.emplace_back(bytes).data(); }
  std::size_t gpu_bytes() const override { return 0; }
  void clear(std::span<std::byte> memory) override { std::ranges::fill(memory, std::byte{}); }
  void fill(std::byte* to, std::span<const std::byte> from) override { std::ranges::copy(from, to); }
  std::unique_ptr<IpcBuffer> make_ipc_buffer(std::size_t) override { return nullptr; }
  std::unique_ptr<CopyEngine> make_copy_engine() override { return std::make_unique<HostCopyEngine>(); }
  void post(std::size_t kernel, const GroupView& view, const Call& call) override {
    launch(kernel, view, call, {}, nullptr);
  }
  void run(std::size_t kernel, const GroupView& view, const Call& call, int times) override {
    while (times-- > 0) post(kernel, view, call);
  }
  void record(void* event, Stream) override { fail("got event {} on the host platform; expected none", event); }
  void order_replays() override {}
  bool has_graphs() const override { return false; }
  void quiesce() noexcept override {}

  void launch(std::size_t kernel, const GroupView& view, const Call& call, Stream stream,
              LaunchFn user_kernel) override {
    if (stream.handle())
      fail("got stream {} on the host platform; expected none, or Options::device set to the GPU", stream.handle());
    require_reachable("in", call.in, stream), require_reachable("out", call.out, stream);
    const IeeeMode ieee;
    if (!user_kernel) return kernels_[kernel].run(view, &call);
    try {
      user_kernel(view, call, nullptr);
    } catch (const std::exception& error) {
      poison<Host>(call.out, call.out_bytes);
      throw LaunchFailure{fmt::format("its epilogue threw: {}", error.what())};
    }
  }

  void require_reachable(std::string_view name, const void* buffer, Stream) const override {
    const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(buffer) >> 12;
    std::atomic<std::uintptr_t>& known = readable_pages_[page % readable_pages_.size()];
    if (!buffer || known.load(std::memory_order_relaxed) == page + 1) return;
    if (!is_readable(buffer))
      fail("`{}` ({}) is not memory that the host can read; for a GPU's memory, set Options::device to that GPU", name,
           buffer);
    known.store(page + 1, std::memory_order_relaxed);
  }

 private:
  GroupState state_;
  std::vector<std::vector<std::byte>> memory_;
  std::vector<std::shared_ptr<void>> kept_;
  /// Each plus one. Engines use their buffers again, and a system call would add much to a small all-reduce.
  mutable std::array<std::atomic<std::uintptr_t>, 61> readable_pages_{};
  const HostKernels& kernels_ = best_kernels();
};

}  // namespace

const HostKernels& best_kernels() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) return avx2_kernels();
#endif
  return baseline_kernels();
}

std::unique_ptr<Runtime> make_host_runtime(std::uint64_t first_position) {
  return std::make_unique<HostRuntime>(first_position);
}

}  // namespace tutti::detail
