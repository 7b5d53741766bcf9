// Where HIP's runtime differs from CUDA's. cuda.hpp documents the names.
#pragma once

#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "lib/base/error.hpp"
#include "lib/runtime/sdma_node.hpp"
#include "tutti/options.hpp"

#define TUTTI_GPU(name) hip##name

namespace tutti::detail::gpu {

inline constexpr Device::Platform kPlatform = Device::Platform::hip;
inline constexpr const char* kName = "HIP";
inline constexpr const char* kQueuesVariable = "GPU_MAX_HW_QUEUES";

using Properties = hipDeviceProp_t;
using PointerAttributes = hipPointerAttribute_t;

inline constexpr auto kReadsPageable = hipDeviceAttributePageableMemoryAccess;
inline constexpr auto kUsesHostPageTables = hipDeviceAttributePageableMemoryAccessUsesHostPageTables;
inline constexpr auto kWarpThreads = hipDeviceAttributeWarpSize;
inline constexpr auto kProcessors = hipDeviceAttributeMultiprocessorCount;
/// Registered memory is fine-grained, which is HIP's word for coherent, unless a flag asks for coarse.
inline constexpr unsigned kMappedAndCoherent = hipHostRegisterMapped;

inline hipError_t allocate_coherent(void** memory, std::size_t bytes) {
  return hipExtMallocWithFlags(memory, bytes, hipDeviceMallocFinegrained);
}

/// Without the features that follow, as in "gfx942:sramecc+:xnack-".
inline std::string architecture(const Properties& device) {
  const std::string target = device.gcnArchName;
  return target.substr(0, target.find(':'));
}
inline std::string build_option(const Properties& device) { return "-Dhip_archs=" + architecture(device); }

inline bool can_start_early(const hipFuncAttributes&) { return false; }

inline hipError_t launch(const void* kernel, unsigned blocks, unsigned threads, void** arguments, hipStream_t stream,
                         bool) {
  return hipLaunchKernel(kernel, blocks, threads, arguments, 0, stream);
}

/// ROCm 6 has no stream ids. So every stream counts as new, and each launch waits for the event of the one before.
inline hipError_t identify(hipStream_t, unsigned long long* id) {
  static std::atomic<unsigned long long> last = 0;
  *id = ++last;
  return hipSuccess;
}

inline hipError_t get_capture_tail(hipStream_t stream, hipGraph_t* graph, std::span<const hipGraphNode_t>* tail) {
  hipStreamCaptureStatus status{};
  const hipGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
  const hipError_t code = hipStreamGetCaptureInfo_v2(stream, &status, nullptr, graph, &nodes, &count);
  return *tail = {nodes, count}, code;
}
inline hipError_t set_capture_tail(hipStream_t stream, hipGraphNode_t node) {
  return hipStreamUpdateCaptureDependencies(stream, &node, 1, hipStreamSetCaptureDependencies);
}
inline hipError_t add_edge(hipGraph_t graph, hipGraphNode_t from, hipGraphNode_t to) {
  return hipGraphAddDependencies(graph, &from, &to, 1);
}
inline hipError_t remove_edge(hipGraph_t graph, hipGraphNode_t from, hipGraphNode_t to) {
  return hipGraphRemoveDependencies(graph, &from, &to, 1);
}

/// Nothing here has shown that an executable keeps its graph's user objects, and a wrong guess would free live memory.
inline bool give_to_graph(hipGraph_t, const std::shared_ptr<void>&) { return false; }

#if HIP_VERSION >= 50300000
inline hipError_t upload(hipGraphExec_t graph, hipStream_t stream) { return hipGraphUpload(graph, stream); }
#else
inline hipError_t upload(hipGraphExec_t, hipStream_t) { return hipSuccess; }  // left to the first launch
#endif

/// Choosing a device starts nothing on it.
inline bool worth_returning_to(int) noexcept { return true; }

/// The thunk could tell too, but its structs change between releases, and those of the HSA runtime below HIP do not.
inline SdmaNode sdma_node_of(const void* memory) {
  hsa_amd_pointer_info_t info{};
  info.size = sizeof info;
  char name[64] = {};
  std::uint32_t node = 0;
  if (hsa_amd_pointer_info(memory, &info, nullptr, nullptr, nullptr) != HSA_STATUS_SUCCESS ||
      hsa_agent_get_info(info.agentOwner, HSA_AGENT_INFO_NAME, name) != HSA_STATUS_SUCCESS ||
      hsa_agent_get_info(info.agentOwner, static_cast<hsa_agent_info_t>(HSA_AMD_AGENT_INFO_DRIVER_NODE_ID), &node) !=
          HSA_STATUS_SUCCESS)
    fail("the HSA runtime does not know the GPU");
  const std::string_view target = name;
  // Later engines lie behind a cache, which further packets must flush.
  if (target != "gfx90a" && target != "gfx942" && target != "gfx950")
    fail("they are made for gfx90a, gfx942 and gfx950, and this is {}", target);
  // ROCm keeps peers' copies off a gfx90a's first engine, for its reliability, and the driver might choose that one.
  return {node, target != "gfx90a"};
}

}  // namespace tutti::detail::gpu
