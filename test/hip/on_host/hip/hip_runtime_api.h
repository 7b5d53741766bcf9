// The part of HIP's runtime that tutti uses, as softgpu.hpp carries it out.
#pragma once

#include <cstddef>
#include <string>

#define HIP_VERSION 60000000

namespace softgpu {
struct Event;
struct Graph;
}  // namespace softgpu
struct ihipStream_t;

using hipEvent_t = softgpu::Event*;
using hipGraph_t = softgpu::Graph*;
using hipGraphExec_t = softgpu::Graph*;
using hipGraphNode_t = void*;
using hipStream_t = ihipStream_t*;

enum hipError_t { hipSuccess, hipErrorUnknown, hipErrorNotReady, hipErrorPeerAccessAlreadyEnabled };
enum hipDeviceAttribute_t {
  hipDeviceAttributePageableMemoryAccess,
  hipDeviceAttributePageableMemoryAccessUsesHostPageTables,
  hipDeviceAttributeWarpSize,
  hipDeviceAttributeMultiprocessorCount
};
enum hipStreamCaptureMode { hipStreamCaptureModeThreadLocal, hipStreamCaptureModeRelaxed };
enum hipStreamCaptureStatus { hipStreamCaptureStatusNone, hipStreamCaptureStatusActive };

// Flags, which it ignores.
inline constexpr unsigned hipDeviceMallocFinegrained = 0, hipEventBlockingSync = 0, hipEventDefault = 0,
                          hipEventDisableTiming = 0, hipHostRegisterMapped = 0, hipIpcMemLazyEnablePeerAccess = 0,
                          hipMemcpyDefault = 0, hipMemcpyHostToDevice = 0, hipStreamNonBlocking = 0,
                          hipStreamSetCaptureDependencies = 0;

struct hipDeviceProp_t {
  std::string name, gcnArchName;
};
struct hipFuncAttributes {
  int maxThreadsPerBlock;
};
struct hipIpcMemHandle_t {
  int process, file, unused[14];
};
struct hipPointerAttribute_t {
  const void* devicePointer;
  int device;
};

hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDevice(int* index);
hipError_t hipSetDevice(int index);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int index);
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int index);
hipError_t hipDeviceEnablePeerAccess(int index, unsigned flags);
hipError_t hipDeviceSynchronize();
hipError_t hipGetLastError();
const char* hipGetErrorString(hipError_t code);

hipError_t hipMalloc(void** memory, std::size_t bytes);
hipError_t hipExtMallocWithFlags(void** memory, std::size_t bytes, unsigned flags);
hipError_t hipFree(void* memory);
hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* memory);
hipError_t hipIpcOpenMemHandle(void** memory, hipIpcMemHandle_t handle, unsigned flags);
hipError_t hipIpcCloseMemHandle(void* memory);
hipError_t hipHostRegister(void* memory, std::size_t bytes, unsigned flags);
hipError_t hipHostUnregister(void* memory);
hipError_t hipHostGetDevicePointer(void** address, void* memory, unsigned flags);
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* memory);

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags);
hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, unsigned kind, hipStream_t stream);
hipError_t hipMemsetAsync(void* to, int value, std::size_t bytes, hipStream_t stream);
hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel);
hipError_t hipLaunchKernel(const void* kernel, unsigned blocks, unsigned threads, void** arguments, std::size_t shared,
                           hipStream_t stream);

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t first, hipEvent_t second);

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode);
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph);
hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id);
hipError_t hipStreamGetCaptureInfo_v2(hipStream_t stream, hipStreamCaptureStatus*, unsigned long long*,
                                      hipGraph_t* graph, const hipGraphNode_t**, std::size_t*);
hipError_t hipStreamUpdateCaptureDependencies(hipStream_t, hipGraphNode_t*, std::size_t, unsigned);
hipError_t hipGraphAddDependencies(hipGraph_t, const hipGraphNode_t*, const hipGraphNode_t*, std::size_t);
hipError_t hipGraphRemoveDependencies(hipGraph_t, const hipGraphNode_t*, const hipGraphNode_t*, std::size_t);
hipError_t hipGraphAddEventWaitNode(hipGraphNode_t*, hipGraph_t graph, const hipGraphNode_t*, std::size_t,
                                    hipEvent_t event);
hipError_t hipGraphAddEventRecordNode(hipGraphNode_t*, hipGraph_t graph, const hipGraphNode_t*, std::size_t,
                                      hipEvent_t event);
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph, unsigned flags);
hipError_t hipGraphUpload(hipGraphExec_t executable, hipStream_t stream);
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream);
hipError_t hipGraphDestroy(hipGraph_t graph);
hipError_t hipGraphExecDestroy(hipGraphExec_t executable);
