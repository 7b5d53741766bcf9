// The part of the HSA runtime that tutti uses, for the stand-ins of HIP: all memory belongs to one gfx942.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// NOLINTBEGIN(readability-identifier-naming)
enum hsa_status_t { HSA_STATUS_SUCCESS };
enum hsa_agent_info_t : int { HSA_AGENT_INFO_NAME, HSA_AMD_AGENT_INFO_DRIVER_NODE_ID };
struct hsa_agent_t {
  std::uint32_t node;
};
struct hsa_amd_pointer_info_t {
  std::uint32_t size;
  hsa_agent_t agentOwner;
};
// NOLINTEND(readability-identifier-naming)

inline hsa_status_t hsa_amd_pointer_info(const void*, hsa_amd_pointer_info_t* info, void* (*)(std::size_t),
                                         std::uint32_t*, hsa_agent_t**) {
  return info->agentOwner = {1}, HSA_STATUS_SUCCESS;
}

inline hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  attribute == HSA_AGENT_INFO_NAME ? std::memcpy(value, "gfx942", 7)
                                   : std::memcpy(value, &agent.node, sizeof agent.node);
  return HSA_STATUS_SUCCESS;
}
