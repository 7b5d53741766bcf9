// What callers use without asking, though tutti has little or nothing to do for it.

#include <algorithm>
#include <cstring>

#include "lib/nccl/handle.hpp"
#include "lib/nccl/settings.hpp"

using namespace tutti::detail;
using namespace tutti::detail::nccl;

namespace {

struct Allocations {
  std::mutex mutex;
  std::map<void*, std::shared_ptr<void>> all;
};

/// Never destroyed: by then the GPU's runtime may have gone.
Allocations& allocations() {
  static auto* const instance = new Allocations;
  return *instance;
}

/// Registering only speeds NCCL up. Any buffer serves tutti as it is.
ncclResult_t pretend_to_register(std::string_view function, ncclComm_t comm, void* memory, void** handle) {
  return result_of(function, [&] { Handle::find(comm), given(handle, "handle") = memory; });
}

}  // namespace

/// Callers turn features on by it: PyTorch wants 2.29.7 to suspend, and 2.31 for a collective's config.
ncclResult_t ncclGetVersion(int* version) {
  return result_of(__func__, [&] { given(version, "version") = 23207; });
}

ncclResult_t ncclMemAlloc(void** memory, std::size_t bytes) {
  return result_of(__func__, [&] {
    given(memory, "the pointer's place") = nullptr;
    const tutti::Device host = tutti::Device::host();
    std::shared_ptr made = allocate_on(settings().device == host ? host : current_gpu(), bytes);
    const std::scoped_lock lock{allocations().mutex};
    allocations().all[made.get()] = made;
    *memory = made.get();
  });
}

ncclResult_t ncclMemFree(void* memory) {
  return result_of(__func__, [&] {
    std::unique_lock lock{allocations().mutex};
    const auto freed = allocations().all.extract(memory);
    lock.unlock();
    if (memory && !freed) fail("{} is not from ncclMemAlloc", memory);
  });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* memory, std::size_t /*bytes*/, void** handle) {
  return pretend_to_register(__func__, comm, memory, handle);
}
/// Kernels would look into any window but null.
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* /*memory*/, std::size_t /*bytes*/, void** window,
                                    int /*flags*/) {
  return pretend_to_register(__func__, comm, nullptr, window);
}
ncclResult_t ncclCommDeregister(ncclComm_t /*comm*/, void* /*handle*/) { return ncclSuccess; }
ncclResult_t ncclCommWindowDeregister(ncclComm_t /*comm*/, void* /*window*/) { return ncclSuccess; }
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, void* /*window*/, void** memory) {
  return pretend_to_register(__func__, comm, nullptr, memory);
}

// A communicator has too little of the GPU's memory to be worth giving back, and graphs have its addresses.

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  constexpr int kSuspendMemory = 1;
  return result_of(__func__, [&] {
    const Handle::Shared handle = Handle::find(comm);
    if (flags & kSuspendMemory) handle->suspended = true;
  });
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return result_of(__func__, [&] { Handle::find(comm)->suspended = false; });
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, std::uint64_t* value) {
  return result_of(__func__, [&] {
    const Handle::Shared handle = Handle::find(comm);
    given(value, "value") = [&]() -> std::uint64_t {
      switch (stat) {
        case ncclStatGpuMemSuspend:
          return 0;
        case ncclStatGpuMemSuspended:
          return handle->suspended ? 1 : 0;
        case ncclStatGpuMemPersist:
        case ncclStatGpuMemTotal:
          return handle->gpu_bytes();
      }
      fail("{} is not one of NCCL's statistics", static_cast<int>(stat));
    }();
  });
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties) {
  return result_of(__func__, [&] {
    const Handle::Shared handle = Handle::find(comm);
    const ncclStructHead head = checked_head(given(properties, "properties").head, "NCCL_COMM_PROPERTIES_INITIALIZER");
    const ncclCommProperties_t all{.head = head,
                                   .rank = handle->group().rank(),
                                   .nRanks = handle->group().size(),
                                   .cudaDev = handle->device.index,
                                   .nvmlDev = -1,
                                   .nLsaTeams = handle->group().size()};
    std::memcpy(static_cast<void*>(properties), &all, std::min(head.size, sizeof all));
  });
}

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config) {
  return result_of(__func__, [&] {
    if (config && read_struct(*config, "NCCL_ENCRYPTION_CONFIG_INITIALIZER").mode != 0) cannot("encrypt its traffic");
  });
}

// No rank's kernels can load from another's memory through NCCL's windows, so each is a team of its own.

ncclTeam_t ncclTeamWorld(ncclComm_t comm) {
  ncclTeam_t team{0, 0, 1};
  ncclCommCount(comm, &team.nRanks), ncclCommUserRank(comm, &team.rank);
  return team;
}
ncclTeam_t ncclTeamRail(ncclComm_t comm) { return ncclTeamWorld(comm); }
ncclTeam_t ncclTeamLsa(ncclComm_t /*comm*/) { return {1, 0, 1}; }
ncclTeam_t ncclTeamCft(ncclComm_t comm, int /*mode*/) { return ncclTeamLsa(comm); }
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm) { return ncclTeamLsa(comm); }
int ncclTeamRankToLsa(ncclComm_t /*comm*/, ncclTeam_t team, int rank) { return (rank - team.rank) * team.stride; }
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
  return ncclTeamWorld(comm).rank + ncclTeamRankToLsa(comm, team, rank);
}

// Settings are read again for each communicator.

void ncclResetDebugInit() {}
void ncclResetDebugInitInternal() {}
