#include "lib/runtime/runtime.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <optional>

#include "kernels/gpu/kernels.hpp"
#include "lib/base/names.hpp"
#include "lib/base/readable.hpp"
#include "lib/runtime/gpu/copy_engine.hpp"
#include "lib/runtime/gpu/handles.hpp"
#include "lib/runtime/gpu/holdings.hpp"
#include "lib/runtime/gpu/ipc_buffer.hpp"
#include "lib/runtime/gpu/order.hpp"
#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail {
namespace {

using gpu::check;

class GpuRuntime final : public Runtime {
 public:
  GpuRuntime(int index, std::uint64_t first_position) : index_(index) {
    check(TUTTI_GPU(DeviceGetAttribute)(&reads_pageable_, gpu::kReadsPageable, index), "query the device");
    // An old runtime does not know the attribute, nor such a GPU.
    if (TUTTI_GPU(DeviceGetAttribute)(&uses_page_tables_, gpu::kUsesHostPageTables, index) != TUTTI_GPU(Success))
      std::ignore = TUTTI_GPU(GetLastError)();
    check(TUTTI_GPU(DeviceGetAttribute)(&warp_threads_, gpu::kWarpThreads, index), "query the device");
    check(TUTTI_GPU(DeviceGetAttribute)(&processors_, gpu::kProcessors, index), "query the device");
    const GroupState first = state_at(first_position);
    state_ = reinterpret_cast<GroupState*>(allocate(sizeof first));
    warm_up(stream_.get());
    fill(reinterpret_cast<std::byte*>(state_), std::as_bytes(std::span{&first, 1}));
  }

  ~GpuRuntime() override {
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;
    stream_.reset();
  }

  void keep(std::shared_ptr<void> memory) override { holdings_.add(std::move(memory)); }

  std::byte* expose(std::span<std::byte> memory, std::shared_ptr<void> owner) override {
    keep(std::move(owner));
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;
    check(TUTTI_GPU(HostRegister)(memory.data(), memory.size(), gpu::kMappedAndCoherent),
          fmt::format("pin {} MiB of host memory", memory.size() >> 20));
    holdings_.add(gpu::Pinned{memory.data()});
    // For a GPU that walks the host's page tables, such as a GB10, registering pins nothing.
    if (uses_page_tables_ != 0 && mlock2(memory.data(), memory.size(), 0) != 0) pageable_bytes_ += memory.size();
    void* address = nullptr;
    check(TUTTI_GPU(HostGetDevicePointer)(&address, memory.data(), 0), "map host memory");
    return static_cast<std::byte*>(address);
  }

  void expect_users_kernels(std::uint64_t group) override { holdings_.expect_users_kernels(group); }
  std::size_t pageable_bytes() const override { return pageable_bytes_; }

  GroupState* state() override { return state_; }
  int resident_blocks() const override { return processors_; }

  std::byte* allocate(std::size_t bytes) override {
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;
    auto* memory = static_cast<std::byte*>(holdings_.add(gpu::allocate(bytes)));
    clear({memory, bytes});
    gpu_bytes_ += bytes;
    return memory;
  }

  std::size_t gpu_bytes() const override { return gpu_bytes_; }

  void clear(std::span<std::byte> memory) override {
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;
    check(TUTTI_GPU(MemsetAsync)(memory.data(), 0, memory.size(), stream_.get()), "clear memory");
    check(TUTTI_GPU(StreamSynchronize)(stream_.get()), "clear memory");
  }

  void fill(std::byte* to, std::span<const std::byte> from) override {
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;
    check(TUTTI_GPU(MemcpyAsync)(to, from.data(), from.size(), TUTTI_GPU(MemcpyHostToDevice), stream_.get()), "copy");
    check(TUTTI_GPU(StreamSynchronize)(stream_.get()), "copy");
  }

  std::unique_ptr<IpcBuffer> make_ipc_buffer(std::size_t bytes) override {
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;
    auto shared = std::make_unique<GpuIpcBuffer>(index_, bytes);
    clear({shared->map(shared->ipc_handle()), bytes});
    gpu_bytes_ += bytes;
    return shared;
  }

  std::unique_ptr<CopyEngine> make_copy_engine() override {
    const gpu::OnDevice current{index_};
    return std::make_unique<GpuCopyEngine>(index_);
  }

  SdmaNode sdma_node() const override { return gpu::sdma_node_of(state_); }

  void post(std::size_t kernel, const GroupView& view, const Call& call) override {
    const gpu::OutsideCaptures outside;
    launch(kernel, view, call, stream_.get(), nullptr);
  }

  void run(std::size_t kernel, const GroupView& view, const Call& call, int times) override {
    const gpu::OnDevice current{index_};
    const gpu::OutsideCaptures outside;  // a rank that has finished may already be capturing
    post(kernel, view, call);
    while (--times > 0) enqueue(kernel, view, call, stream_.get());
    check(TUTTI_GPU(StreamSynchronize)(stream_.get()), "run a collective");
  }

  void launch(std::size_t kernel, const GroupView& view, const Call& call, Stream where,
              LaunchFn user_kernel) override {
    const gpu::OnDevice current{index_};
    require_reachable("in", call.in, where), require_reachable("out", call.out, where);
    auto* stream = static_cast<TUTTI_GPU(Stream_t)>(where.handle());
    const auto start = [&] {
      if (!user_kernel) return enqueue(kernel, view, call, stream);
      if (const char* fault = user_kernel(view, call, stream))
        fail("{} failed to launch an epilogue: {}", gpu::kName, fault);
    };
    const std::optional capture = capture_of(where);
    const std::scoped_lock lock{mutex_};
    if (capture) {
      graphs_.add(*capture, stream);
      return captured_.append(*capture, reinterpret_cast<std::uintptr_t>(stream), stream,
                              [&] { replays_ ? replays_->append(*capture, stream, eager_, start) : start(); });
    }
    unsigned long long id = 0;
    check(gpu::identify(stream, &id), "query the stream");
    try {
      eager_.append(0, id, stream, start);
    } catch (const Error& error) {
      throw LaunchFailure{error.what()};
    }
  }

  void record(void* event, Stream stream) override {
    const gpu::OnDevice current{index_};
    check(TUTTI_GPU(EventRecord)(static_cast<TUTTI_GPU(Event_t)>(event),
                                 static_cast<TUTTI_GPU(Stream_t)>(stream.handle())),
          "record an event");
  }

  /// A kernel's fault would take the engine's whole GPU context with it.
  void require_reachable(std::string_view name, const void* buffer, Stream stream) const override {
    gpu::PointerAttributes attributes{};
    const auto is_reachable = [&] {
      check(TUTTI_GPU(PointerGetAttributes)(&attributes, buffer), "look up a buffer");
      return attributes.devicePointer != nullptr;
    };
    if (!buffer || reads_pageable_ || is_reachable()) return;
    // A thread that has yet to use a device reaches nothing.
    const gpu::OnDevice current{index_};
    check(TUTTI_GPU(SetDevice)(index_), "choose the device");
    if (is_reachable()) return;
    // Until it runs, a graph's own allocation is an address with no memory: not the host's, nor another GPU's.
    if (capture_of(stream) && !is_readable(buffer) && (attributes.device < 0 || attributes.device == index_)) return;
    fail("`{}` ({}) is not memory that {}:{} can reach; expected device, managed or pinned memory", name, buffer,
         name_of(gpu::kPlatform), index_);
  }

  void order_replays() override { replays_.emplace(); }
  bool has_graphs() const override { return graphs_.has_graphs(); }

  void quiesce() noexcept override {
    const gpu::OnDevice current{index_};
    eager_.wait();
    if (has_graphs() && !replays_) std::ignore = TUTTI_GPU(DeviceSynchronize)();  // such replays leave no event
  }

 private:
  static const void* handle(std::size_t kernel) { return gpu_kernels()[kernel]; }

  /// The id of the capture that a stream is in.
  static std::optional<unsigned long long> capture_of(Stream stream) {
    TUTTI_GPU(StreamCaptureStatus) status = TUTTI_GPU(StreamCaptureStatusNone);
    unsigned long long id = 0;
    check(TUTTI_GPU(StreamGetCaptureInfo)(static_cast<TUTTI_GPU(Stream_t)>(stream.handle()), &status, &id),
          "query the stream");
    return status == TUTTI_GPU(StreamCaptureStatusNone) ? std::nullopt : std::optional{id};
  }

  void enqueue(std::size_t kernel, const GroupView& view, const Call& call, TUTTI_GPU(Stream_t) stream) const {
    // 32 lanes for each tile, and for the header.
    const int threads = std::clamp(round_up(32 * (static_cast<int>(call.chunking.chunk_tiles) + 1), warp_threads_),
                                   fewest_threads(kernel_at(kernel)), most_threads(kernel));
    const void* arguments[] = {&view, &call};
    check(gpu::launch(handle(kernel), static_cast<unsigned>(call.chunking.blocks), static_cast<unsigned>(threads),
                      const_cast<void**>(arguments), stream, starts_early_),
          "launch a collective");
  }

  /// A kernel is loaded and an event backed only at first use, which may wait for the whole device. So each is used
  /// once here, on an empty call of a single rank.
  void warm_up(TUTTI_GPU(Stream_t) stream) {
    const GroupView single_rank = single_rank_view(state_);
    const LargestCall empty{};
    for (std::size_t kernel = 0; kernel < kKernels; ++kernel) {
      TUTTI_GPU(FuncAttributes) attributes{};
      if (const TUTTI_GPU(Error_t) code = TUTTI_GPU(FuncGetAttributes)(&attributes, handle(kernel))) {
        gpu::Properties device{};
        check(TUTTI_GPU(GetDeviceProperties)(&device, index_), "query the device");
        check(code,
              fmt::format("load kernels for {}, which needs a build with {}", device.name, gpu::build_option(device)));
      }
      starts_early_ = gpu::can_start_early(attributes);
      (kernel == 0 ? captured_ : eager_).append(0, 0, stream, [&] { enqueue(kernel, single_rank, empty, stream); });
    }
  }

  int index_;
  int reads_pageable_ = 0, uses_page_tables_ = 0;
  std::size_t pageable_bytes_ = 0;
  int warp_threads_ = 0, processors_ = 0;
  bool starts_early_ = false;
  gpu::Queue stream_ = gpu::make_stream();
  std::size_t gpu_bytes_ = 0;
  GroupState* state_;
  gpu::GraphTracker graphs_;
  std::mutex mutex_;
  gpu::LaunchOrder eager_, captured_;
  std::optional<gpu::ReplayOrder> replays_;
  gpu::Holdings holdings_{index_, &eager_};
};

}  // namespace

Device::Platform gpu_platform() { return gpu::kPlatform; }

int current_gpu_index() {
  int index = 0;
  check(TUTTI_GPU(GetDevice)(&index), "find a GPU");
  return index;
}

std::shared_ptr<void> allocate_on_gpu(int index, std::size_t bytes) {
  const gpu::OnDevice current{index};
  const gpu::OutsideCaptures outside;
  return gpu::allocate(bytes);
}

std::unique_ptr<Runtime> make_gpu_runtime(int index, std::uint64_t first_position) {
  const std::string device = fmt::format("device {}:{}", name_of(gpu::kPlatform), index);
  int count = 0;
  check(TUTTI_GPU(GetDeviceCount)(&count), "find " + device);
  if (index < 0 || index >= count) fail("{} is unknown; expected an index from 0 to {}", device, count - 1);
  const gpu::OnDevice current{index};
  const gpu::OutsideCaptures outside;
  return std::make_unique<GpuRuntime>(index, first_position);
}

}  // namespace tutti::detail
