// The functions of HIP's runtime that the library and the command call. Each passes its call to the bound runtime.

#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>

#include <atomic>

#include "lib/runtime/hip/binding.hpp"

namespace hip = tutti::detail::hip;

namespace {

constexpr hipError_t kMissing = hipErrorSharedObjectSymbolNotFound;

template <class Function>
Function* find_once(std::atomic<Function*>& known, const char* name) {
  Function* function = known;
  if (!function) known = function = reinterpret_cast<Function*>(hip::find(name));
  return function;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// In two steps, because the header renames a function whose struct has changed.
#define TUTTI_NAME(function) #function
#define TUTTI_FORWARD(name, parameters, arguments)       \
  extern "C" hipError_t name parameters {                \
    static std::atomic<hipError_t(*) parameters> known;  \
    auto* function = find_once(known, TUTTI_NAME(name)); \
    return function ? function arguments : kMissing;     \
  }

TUTTI_FORWARD(hipDeviceEnablePeerAccess, (int device, unsigned flags), (device, flags))
TUTTI_FORWARD(hipDeviceGetAttribute, (int* value, hipDeviceAttribute_t attribute, int device),
              (value, attribute, device))
TUTTI_FORWARD(hipDeviceSynchronize, (), ())
TUTTI_FORWARD(hipGetDevice, (int* device), (device))
TUTTI_FORWARD(hipGetDeviceCount, (int* count), (count))
TUTTI_FORWARD(hipGetDeviceProperties, (hipDeviceProp_t * properties, int device), (properties, device))
TUTTI_FORWARD(hipGetLastError, (), ())
TUTTI_FORWARD(hipSetDevice, (int device), (device))

TUTTI_FORWARD(hipExtMallocWithFlags, (void** memory, size_t bytes, unsigned flags), (memory, bytes, flags))
TUTTI_FORWARD(hipFree, (void* memory), (memory))
TUTTI_FORWARD(hipHostGetDevicePointer, (void** address, void* memory, unsigned flags), (address, memory, flags))
TUTTI_FORWARD(hipHostRegister, (void* memory, size_t bytes, unsigned flags), (memory, bytes, flags))
TUTTI_FORWARD(hipHostUnregister, (void* memory), (memory))
TUTTI_FORWARD(hipIpcCloseMemHandle, (void* memory), (memory))
TUTTI_FORWARD(hipIpcGetMemHandle, (hipIpcMemHandle_t * handle, void* memory), (handle, memory))
TUTTI_FORWARD(hipIpcOpenMemHandle, (void** memory, hipIpcMemHandle_t handle, unsigned flags), (memory, handle, flags))
TUTTI_FORWARD(hipMalloc, (void** memory, size_t bytes), (memory, bytes))
TUTTI_FORWARD(hipMemcpyAsync, (void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream),
              (to, from, bytes, kind, stream))
TUTTI_FORWARD(hipMemsetAsync, (void* to, int value, size_t bytes, hipStream_t stream), (to, value, bytes, stream))
TUTTI_FORWARD(hipPointerGetAttributes, (hipPointerAttribute_t * attributes, const void* memory), (attributes, memory))

TUTTI_FORWARD(hipEventCreateWithFlags, (hipEvent_t * event, unsigned flags), (event, flags))
TUTTI_FORWARD(hipEventDestroy, (hipEvent_t event), (event))
TUTTI_FORWARD(hipEventElapsedTime, (float* milliseconds, hipEvent_t first, hipEvent_t second),
              (milliseconds, first, second))
TUTTI_FORWARD(hipEventQuery, (hipEvent_t event), (event))
TUTTI_FORWARD(hipEventRecord, (hipEvent_t event, hipStream_t stream), (event, stream))
TUTTI_FORWARD(hipEventSynchronize, (hipEvent_t event), (event))
TUTTI_FORWARD(hipStreamCreateWithFlags, (hipStream_t * stream, unsigned flags), (stream, flags))
TUTTI_FORWARD(hipStreamDestroy, (hipStream_t stream), (stream))
TUTTI_FORWARD(hipStreamSynchronize, (hipStream_t stream), (stream))
TUTTI_FORWARD(hipStreamWaitEvent, (hipStream_t stream, hipEvent_t event, unsigned flags), (stream, event, flags))

TUTTI_FORWARD(hipFuncGetAttributes, (hipFuncAttributes * attributes, const void* kernel), (attributes, kernel))
TUTTI_FORWARD(hipLaunchKernel,
              (const void* kernel, dim3 blocks, dim3 threads, void** arguments, size_t shared, hipStream_t stream),
              (kernel, blocks, threads, arguments, shared, stream))
TUTTI_FORWARD(__hipPopCallConfiguration, (dim3 * blocks, dim3* threads, size_t* shared, hipStream_t* stream),
              (blocks, threads, shared, stream))

TUTTI_FORWARD(hipStreamBeginCapture, (hipStream_t stream, hipStreamCaptureMode mode), (stream, mode))
TUTTI_FORWARD(hipStreamEndCapture, (hipStream_t stream, hipGraph_t* graph), (stream, graph))
TUTTI_FORWARD(hipStreamGetCaptureInfo, (hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id),
              (stream, status, id))
TUTTI_FORWARD(hipStreamGetCaptureInfo_v2,
              (hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id, hipGraph_t* graph,
               const hipGraphNode_t** tail, size_t* count),
              (stream, status, id, graph, tail, count))
TUTTI_FORWARD(hipStreamUpdateCaptureDependencies,
              (hipStream_t stream, hipGraphNode_t* tail, size_t count, unsigned flags), (stream, tail, count, flags))
TUTTI_FORWARD(hipThreadExchangeStreamCaptureMode, (hipStreamCaptureMode * mode), (mode))

TUTTI_FORWARD(hipGraphAddDependencies,
              (hipGraph_t graph, const hipGraphNode_t* from, const hipGraphNode_t* to, size_t count),
              (graph, from, to, count))
TUTTI_FORWARD(hipGraphAddEventRecordNode,
              (hipGraphNode_t * node, hipGraph_t graph, const hipGraphNode_t* after, size_t count, hipEvent_t event),
              (node, graph, after, count, event))
TUTTI_FORWARD(hipGraphAddEventWaitNode,
              (hipGraphNode_t * node, hipGraph_t graph, const hipGraphNode_t* after, size_t count, hipEvent_t event),
              (node, graph, after, count, event))
TUTTI_FORWARD(hipGraphDestroy, (hipGraph_t graph), (graph))
TUTTI_FORWARD(hipGraphExecDestroy, (hipGraphExec_t executable), (executable))
TUTTI_FORWARD(hipGraphInstantiateWithFlags, (hipGraphExec_t * executable, hipGraph_t graph, unsigned long long flags),
              (executable, graph, flags))
TUTTI_FORWARD(hipGraphLaunch, (hipGraphExec_t executable, hipStream_t stream), (executable, stream))
TUTTI_FORWARD(hipGraphRemoveDependencies,
              (hipGraph_t graph, const hipGraphNode_t* from, const hipGraphNode_t* to, size_t count),
              (graph, from, to, count))
#if HIP_VERSION >= 50300000
TUTTI_FORWARD(hipGraphUpload, (hipGraphExec_t executable, hipStream_t stream), (executable, stream))
#endif

extern "C" const char* hipGetErrorString(hipError_t code) {
  static std::atomic<const char* (*)(hipError_t)> known;
  if (code == kMissing && *hip::why_missing()) return hip::why_missing();
  auto* function = find_once(known, "hipGetErrorString");
  return function ? function(code) : hip::why_missing();
}

// The HSA runtime's, which is among the libraries that HIP's has loaded.

extern "C" hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  auto* function = reinterpret_cast<decltype(&hsa_agent_get_info)>(hip::find("hsa_agent_get_info"));
  return function ? function(agent, attribute, value) : HSA_STATUS_ERROR;
}

extern "C" hsa_status_t hsa_amd_pointer_info(const void* memory, hsa_amd_pointer_info_t* info,
                                             void* (*allocate)(size_t), uint32_t* count, hsa_agent_t** agents) {
  auto* function = reinterpret_cast<decltype(&hsa_amd_pointer_info)>(hip::find("hsa_amd_pointer_info"));
  return function ? function(memory, info, allocate, count, agents) : HSA_STATUS_ERROR;
}

// hipcc's code registers its kernels while the library loads, which under LD_PRELOAD is long before PyTorch's runtime
// does. So it gets a cell in place of the runtime's handle, and the registrations wait.

extern "C" void** __hipRegisterFatBinary(const void* code) {
  auto* cell = new void* {};
  hip::when_bound([=] {
    if (void* function = hip::find("__hipRegisterFatBinary"))
      *cell = reinterpret_cast<void* (*)(const void*)>(function)(code);
  });
  return cell;
}

extern "C" void __hipRegisterFunction(void** cell, const void* kernel, char* symbol, const char* name,
                                      unsigned most_threads, void* thread, void* block, dim3* threads, dim3* blocks,
                                      int* wave) {
  hip::when_bound([=] {
    if (void* function = hip::find("__hipRegisterFunction"))
      reinterpret_cast<decltype(&__hipRegisterFunction)>(function)(static_cast<void**>(*cell), kernel, symbol, name,
                                                                   most_threads, thread, block, threads, blocks, wave);
  });
}

/// The library is never unloaded, so this is called only at exit, when a runtime that was loaded later has ended.
extern "C" void __hipUnregisterFatBinary(void**) {}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier, readability-identifier-naming)
