// The binary interface of NCCL 2.28, and what RCCL and later callers add to it. NCCL's manual documents it.
#pragma once

#include <cstddef>

#include "tutti/stream.hpp"

// NOLINTBEGIN(readability-identifier-naming): NCCL's names

enum ncclResult_t : int {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress
};
enum ncclDataType_t : int {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,
  ncclFloat8e5m2
};
/// Pre-multiplied sums are numbered from `ncclNumOps` on.
enum ncclRedOp_t : int { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps };
enum ncclScalarResidence_t : int { ncclScalarDevice, ncclScalarHostImmediate };

struct ncclComm;
using ncclComm_t = ncclComm*;
/// Or HIP's: only the handle is used.
using ncclStream_t = CUstream_st*;

struct ncclUniqueId {
  char internal[128];
};
/// The start that all versions share. The rest tunes NCCL's own kernels.
struct ncclConfig_t {
  static constexpr unsigned kMagic = 0xcafebeef;

  std::size_t size;
  unsigned magic, version;
  int blocking;  // 0, 1, or INT_MIN for the default
};
struct ncclTeam_t {
  int nRanks, rank, stride;
};

#pragma GCC visibility push(default)
extern "C" {

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);

ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, const ncclConfig_t* config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count, const ncclUniqueId* ids,
                                      const ncclConfig_t* config);
ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made, const ncclConfig_t* config);
ncclResult_t ncclCommShrink(ncclComm_t comm, const int* excluded, int count, ncclComm_t* made,
                            const ncclConfig_t* config, int flags);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state);
ncclResult_t ncclCommCount(ncclComm_t comm, int* size);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);

ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclGroupSimulateEnd(void* info);

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, const void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);
ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           ncclStream_t stream);
ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           ncclStream_t stream);
ncclResult_t ncclBcast(void* data, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       ncclStream_t stream);
ncclResult_t ncclAlltoAll(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream_t stream);
ncclResult_t ncclGather(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        ncclStream_t stream);
ncclResult_t ncclScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         ncclStream_t stream);
ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream_t stream);
ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream_t stream);
// RCCL's.
ncclResult_t ncclAllToAll(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream_t stream);
ncclResult_t ncclAllToAllv(const void* in, const std::size_t* in_counts, const std::size_t* in_starts, void* out,
                           const std::size_t* out_counts, const std::size_t* out_starts, ncclDataType_t type,
                           ncclComm_t comm, ncclStream_t stream);

ncclResult_t ncclMemAlloc(void** memory, std::size_t bytes);
ncclResult_t ncclMemFree(void* memory);
ncclResult_t ncclCommRegister(ncclComm_t comm, void* memory, std::size_t bytes, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* memory, std::size_t bytes, void** window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, void* window);

// These only say that tutti cannot, and so read no argument.
ncclResult_t ncclCommRevoke();
ncclResult_t ncclCommSuspend();
ncclResult_t ncclCommResume();
ncclResult_t ncclAllReduceWithBias();
ncclResult_t ncclDevCommCreate();
ncclResult_t ncclDevCommDestroy();
ncclResult_t ncclGinBarrierCreateRequirement();
ncclResult_t ncclLsaBarrierCreateRequirement();
ncclResult_t ncclLLA2ACreateRequirement();
int ncclLLA2ACalcSlots();

ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);
void ncclResetDebugInit();
void ncclResetDebugInitInternal();
}
#pragma GCC visibility pop

// NOLINTEND(readability-identifier-naming)
