// Where CUDA's runtime differs from HIP's.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <span>
#include <string>
#include <tuple>

#include "lib/runtime/sdma_node.hpp"
#include "tutti/options.hpp"

#define TUTTI_GPU(name) cuda##name

namespace tutti::detail::gpu {

// The calls that take a graph's edge data. CUDA 13 gave them the plain names.
#if CUDART_VERSION >= 13000
inline constexpr auto& kGetCaptureInfo = cudaStreamGetCaptureInfo;
inline constexpr auto& kUpdateCaptureDependencies = cudaStreamUpdateCaptureDependencies;
inline constexpr auto& kAddDependencies = cudaGraphAddDependencies;
inline constexpr auto& kRemoveDependencies = cudaGraphRemoveDependencies;
#else
inline constexpr auto& kGetCaptureInfo = cudaStreamGetCaptureInfo_v3;
inline constexpr auto& kUpdateCaptureDependencies = cudaStreamUpdateCaptureDependencies_v2;
inline constexpr auto& kAddDependencies = cudaGraphAddDependencies_v2;
inline constexpr auto& kRemoveDependencies = cudaGraphRemoveDependencies_v2;
#endif

inline constexpr Device::Platform kPlatform = Device::Platform::cuda;
inline constexpr const char* kName = "CUDA";
/// Sets how many hardware queues a process's streams are spread over.
inline constexpr const char* kQueuesVariable = "CUDA_DEVICE_MAX_CONNECTIONS";

using Properties = cudaDeviceProp;
using PointerAttributes = cudaPointerAttributes;

inline constexpr auto kReadsPageable = cudaDevAttrPageableMemoryAccess;
inline constexpr auto kUsesHostPageTables = cudaDevAttrPageableMemoryAccessUsesHostPageTables;
inline constexpr auto kWarpThreads = cudaDevAttrWarpSize;
inline constexpr auto kProcessors = cudaDevAttrMultiProcessorCount;
/// Registers host memory so that a running kernel and the host see each other's writes.
inline constexpr unsigned kMappedAndCoherent = cudaHostRegisterMapped;

/// Device memory in which a running kernel sees other GPUs' writes.
inline cudaError_t allocate_coherent(void** memory, std::size_t bytes) { return cudaMalloc(memory, bytes); }

inline std::string architecture(const Properties& device) {
  return "sm_" + std::to_string(device.major) + std::to_string(device.minor);
}
/// What builds kernels for the device.
inline std::string build_option(const Properties& device) { return "-Dnvcc_archs=" + architecture(device).substr(3); }

/// Whether a kernel was built with `await_last_kernel`.
inline bool can_start_early(const cudaFuncAttributes& kernel) { return kernel.ptxVersion >= 90; }

inline cudaError_t launch(const void* kernel, unsigned blocks, unsigned threads, void** arguments, cudaStream_t stream,
                          bool early) {
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization, .pad = {}, .val = {}};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{blocks, threads, 0, stream, &overlap, early ? 1U : 0U};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}

/// A number that no other stream has or will have. Handles are reused.
inline cudaError_t identify(cudaStream_t stream, unsigned long long* id) { return cudaStreamGetId(stream, id); }

/// The tail is the nodes on which the next one that is captured will depend.
inline cudaError_t get_capture_tail(cudaStream_t stream, cudaGraph_t* graph, std::span<const cudaGraphNode_t>* tail) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  const cudaError_t code = kGetCaptureInfo(stream, &status, nullptr, graph, &nodes, &edges, &count);
  return *tail = {nodes, count}, code;
}
inline cudaError_t set_capture_tail(cudaStream_t stream, cudaGraphNode_t node) {
  return kUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies);
}
inline cudaError_t add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  return kAddDependencies(graph, &from, &to, nullptr, 1);
}
inline cudaError_t remove_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  return kRemoveDependencies(graph, &from, &to, nullptr, 1);
}

/// The graph keeps `token` for as long as it or an executable of it exists or runs. False if that cannot be had.
inline bool give_to_graph(cudaGraph_t graph, std::shared_ptr<void> token) {
  using Token = std::shared_ptr<void>;
  auto held = std::make_unique<Token>(std::move(token));
  const cudaHostFn_t drop = [](void* each) { delete static_cast<Token*>(each); };
  cudaUserObject_t object = nullptr;
  if (cudaUserObjectCreate(&object, held.get(), drop, 1, cudaUserObjectNoDestructorSync) != cudaSuccess) return false;
  std::ignore = held.release();
  const bool is_held = cudaGraphRetainUserObject(graph, object) == cudaSuccess;
  return cudaUserObjectRelease(object), is_held;
}

inline cudaError_t upload(cudaGraphExec_t graph, cudaStream_t stream) { return cudaGraphUpload(graph, stream); }

/// A thread that never chose a device is on device 0, and going back there would start a context on it.
inline bool worth_returning_to(int device) noexcept {
  static const auto query = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuDevicePrimaryCtxGetState", &function, cudaEnableDefault);
#endif
    return reinterpret_cast<int (*)(int device, unsigned* flags, int* active)>(function);
  }();
  unsigned flags = 0;
  int active = 1;
  if (query) query(device, &flags, &active);
  return active != 0;
}

/// `Runtime::sdma_node` of the device that holds this memory.
inline SdmaNode sdma_node_of(const void*) { return {}; }

}  // namespace tutti::detail::gpu
