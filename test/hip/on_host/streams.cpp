// The stand-in's streams, events, graphs and kernels.

#include <hip/hip_runtime_api.h>

#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <thread>

#include "kernels/gpu/kernels.hpp"
#include "kernels/host/kernels.hpp"
#include "test/device/program.hpp"
#include "test/hip/on_host/softgpu.hpp"

namespace softgpu {

using Work = std::deque<std::function<void()>>;

struct Graph {
  Work work;
};
struct Event {
  std::shared_ptr<Work> after = std::make_shared<Work>();
};

}  // namespace softgpu

using namespace softgpu;

struct ihipStream_t {                                     // NOLINT(readability-identifier-naming)
  std::shared_ptr<Work> work = std::make_shared<Work>();  // an event may outlive its stream
  Graph* capture = nullptr;
  unsigned long long capture_id = 0;
};

namespace {

std::atomic<int> running_kernels = 0;

template <class T>
hipError_t make(T** made) {
  return fails_now() ? hipErrorUnknown : (*made = new T, ++live_objects, hipSuccess);
}
template <class T>
hipError_t destroy(T* made) {
  return delete made, --live_objects, hipSuccess;
}

hipError_t append(hipStream_t stream, std::function<void()> step) {
  return (stream->capture ? stream->capture->work : *stream->work).push_back(std::move(step)), hipSuccess;
}

hipError_t finish(Work& work) {
  for (; !work.empty(); work.pop_front()) work.front()();
  return hipSuccess;
}

}  // namespace

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) { return make(stream); }
hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(stream); }
hipError_t hipStreamSynchronize(hipStream_t stream) {
  finish(*stream->work);
  return fails_now() ? hipErrorUnknown : hipSuccess;
}
/// Only for other threads' kernels: the tests wait for each replay themselves.
hipError_t hipDeviceSynchronize() {
  while (running_kernels != 0) std::this_thread::yield();
  return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, unsigned, hipStream_t stream) {
  return append(stream, [=] { std::memcpy(to, from, bytes); });
}
hipError_t hipMemsetAsync(void* to, int value, std::size_t bytes, hipStream_t stream) {
  return append(stream, [=] { std::memset(to, value, bytes); });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return make(event); }
hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { return event->after = stream->work, hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t event) { return finish(*event->after); }
hipError_t hipEventElapsedTime(float*, hipEvent_t, hipEvent_t) { return hipErrorUnknown; }
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned) {
  return event->after == stream->work ? hipSuccess : finish(*event->after);
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode*) { return hipSuccess; }
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode) {
  static std::atomic<unsigned long long> captures = 0;
  return stream->capture_id = ++captures, make(&stream->capture);
}
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return *graph = stream->capture, stream->capture = nullptr, hipSuccess;
}
hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id) {
  *status = stream->capture ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return *id = stream->capture_id, hipSuccess;
}
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph, unsigned) {
  return *executable = new Graph{*graph}, ++live_objects, hipSuccess;
}
hipError_t hipGraphUpload(hipGraphExec_t, hipStream_t) { return hipSuccess; }
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return append(stream, [work = executable->work]() mutable { finish(work); });
}
hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(graph); }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return destroy(executable); }

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void*) { return *attributes = {1024}, hipSuccess; }
hipError_t hipLaunchKernel(const void* kernel, unsigned, unsigned, void** arguments, std::size_t, hipStream_t stream) {
  using namespace tutti::detail;
  if (softgpu::launches_fail) return hipErrorUnknown;
  return append(
      stream,
      [entry = reinterpret_cast<KernelEntry>(const_cast<void*>(kernel)), view = *static_cast<const View*>(arguments[0]),
       call = *static_cast<const Call*>(arguments[1])] { ++running_kernels, entry(view, call), --running_kernels; });
}

const tutti::detail::KernelTable& tutti::detail::gpu_kernels() { return baseline_kernels(); }

void tutti::test::launch_on_gpu(const Programs& programs, Stream stream) {
  append(static_cast<hipStream_t>(stream.handle()), [programs] { run_on_host(programs); });
}
