#include <algorithm>
#include <cstdlib>

#include "lib/base/names.hpp"
#include "lib/runtime/gpu/handles.hpp"
#include "tools/harness/mock_engine.hpp"

namespace tutti::harness {
namespace {

namespace gpu = detail::gpu;
using gpu::check;

class GpuEngine final : public MockEngine {
 public:
  explicit GpuEngine(std::size_t marks) {
    while (marks_.size() < marks) marks_.push_back(gpu::make_event(TUTTI_GPU(EventDefault)));
    // Fresh streams whose first kernels are launched at the same moment can get one hardware queue, where one rank's
    // would wait for another's. So the stream does some work now. The first use of an event may allocate, too.
    check(TUTTI_GPU(MemsetAsync)(allocate(4096).data(), 0, 4096, stream_.get()), "clear memory");
    for (std::size_t index = 0; index < marks; ++index) mark(index);
    synchronize();
  }

  bool on_gpu() const override { return true; }

  std::span<std::byte> allocate(std::size_t bytes) override {
    memory_.reset();
    memory_ = gpu::allocate(std::max<std::size_t>(bytes, 1));
    return {static_cast<std::byte*>(memory_.get()), bytes};
  }

  void copy(std::byte* to, std::span<const std::byte> from) override {
    check(TUTTI_GPU(MemcpyAsync)(to, from.data(), from.size(), TUTTI_GPU(MemcpyDefault), stream_.get()), "copy");
    synchronize();
  }

  Stream stream() override { return stream_.get(); }

  /// Sleeps rather than spins, to leave the cores to the proxies.
  void synchronize() override {
    check(TUTTI_GPU(EventRecord)(done_.get(), stream_.get()), "record an event");
    check(TUTTI_GPU(EventSynchronize)(done_.get()), "run the stream");
  }

  Work capture(const Work& calls) override {
    TUTTI_GPU(Graph_t) raw = nullptr;
    check(TUTTI_GPU(StreamBeginCapture)(stream_.get(), TUTTI_GPU(StreamCaptureModeThreadLocal)), "begin a capture");
    calls();
    check(TUTTI_GPU(StreamEndCapture)(stream_.get(), &raw), "end a capture");
    const gpu::Graph graph{raw};
    TUTTI_GPU(GraphExec_t) executable = nullptr;
    check(TUTTI_GPU(GraphInstantiateWithFlags)(&executable, raw, 0), "instantiate a graph");
    const std::shared_ptr<gpu::Replay::element_type> owned = gpu::Replay{executable};
    check(gpu::upload(executable, stream_.get()), "upload a graph");
    synchronize();
    return [owned, this] { check(TUTTI_GPU(GraphLaunch)(owned.get(), stream_.get()), "replay a graph"); };
  }

  void mark(std::size_t index) override {
    check(TUTTI_GPU(EventRecord)(marks_.at(index).get(), stream_.get()), "record an event");
  }

  double between(std::size_t first, std::size_t second) override {
    float milliseconds = 0;
    check(TUTTI_GPU(EventElapsedTime)(&milliseconds, marks_.at(first).get(), marks_.at(second).get()), "read a timer");
    return 1000.0 * milliseconds;
  }

 private:
  gpu::Queue stream_ = gpu::make_stream();
  gpu::Event done_ = gpu::make_event(TUTTI_GPU(EventBlockingSync) | TUTTI_GPU(EventDisableTiming));
  std::vector<gpu::Event> marks_;
  gpu::Memory memory_;
};

}  // namespace

int count_gpus() {
  // Ranks that share a GPU must not share a hardware queue, where one would wait behind another.
  setenv(gpu::kQueuesVariable, "32", 0);
  int count = 0;
  return TUTTI_GPU(GetDeviceCount)(&count) == TUTTI_GPU(Success) ? count : 0;
}

Device gpu_device(int index) { return {gpu::kPlatform, index}; }

std::string gpu_name(int index) {
  gpu::Properties device{};
  check(TUTTI_GPU(GetDeviceProperties)(&device, index), "query the device");
  return fmt::format("{} ({})", device.name, gpu::architecture(device));
}

std::unique_ptr<MockEngine> make_gpu_engine(int index, std::size_t marks) {
  check(TUTTI_GPU(SetDevice)(index), fmt::format("use device {}:{}", detail::name_of(gpu::kPlatform), index));
  return std::make_unique<GpuEngine>(marks);
}

}  // namespace tutti::harness
