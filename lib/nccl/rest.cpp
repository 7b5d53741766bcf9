// What callers must find, though tutti has no use for it or cannot do it.

#include "lib/nccl/handle.hpp"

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

ncclResult_t refuse(std::string_view function, std::string_view what) {
  return result_of(function, [&] { cannot(what); });
}

/// Registering only speeds NCCL up. Any buffer serves tutti as it is.
ncclResult_t pretend_to_register(std::string_view function, ncclComm_t comm, void* memory, void** handle) {
  return result_of(function, [&] { Handle::find(comm), given(handle, "handle") = memory; });
}

constexpr std::string_view kDeviceApi = "serve NCCL's device API; it has one of its own";

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return result_of(__func__, [&] { given(version, "version") = 22809; });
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

ncclResult_t ncclCommRevoke() { return refuse(__func__, "revoke a communicator; abort it, and make another"); }
ncclResult_t ncclCommSuspend() { return refuse(__func__, "suspend a communicator"); }
ncclResult_t ncclCommResume() { return refuse(__func__, "resume a communicator"); }
ncclResult_t ncclAllReduceWithBias() { return refuse(__func__, "add a bias"); }
ncclResult_t ncclDevCommCreate() { return refuse(__func__, kDeviceApi); }
ncclResult_t ncclDevCommDestroy() { return refuse(__func__, kDeviceApi); }
ncclResult_t ncclGinBarrierCreateRequirement() { return refuse(__func__, kDeviceApi); }
ncclResult_t ncclLsaBarrierCreateRequirement() { return refuse(__func__, kDeviceApi); }
ncclResult_t ncclLLA2ACreateRequirement() { return refuse(__func__, kDeviceApi); }
int ncclLLA2ACalcSlots() { return refuse(__func__, kDeviceApi), 0; }

// No rank's kernels can load from another's memory through NCCL's windows, so each is a team of its own.

ncclTeam_t ncclTeamWorld(ncclComm_t comm) {
  ncclTeam_t team{0, 0, 1};
  ncclCommCount(comm, &team.nRanks), ncclCommUserRank(comm, &team.rank);
  return team;
}
ncclTeam_t ncclTeamRail(ncclComm_t comm) { return ncclTeamWorld(comm); }
ncclTeam_t ncclTeamLsa(ncclComm_t /*comm*/) { return {1, 0, 1}; }
int ncclTeamRankToLsa(ncclComm_t /*comm*/, ncclTeam_t team, int rank) { return (rank - team.rank) * team.stride; }
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
  return ncclTeamWorld(comm).rank + ncclTeamRankToLsa(comm, team, rank);
}

// Settings are read again for each communicator.

void ncclResetDebugInit() {}
void ncclResetDebugInitInternal() {}
