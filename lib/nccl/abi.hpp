// The binary interface of NCCL 2.32, and what RCCL adds to it. NCCL's manual documents it.
// meson.build gives each function that is declared here its second name, pnccl...
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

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
  ncclInProgress,
  ncclTimeout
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
enum ncclCommMemStat_t : int {
  ncclStatGpuMemSuspend,
  ncclStatGpuMemSuspended,
  ncclStatGpuMemPersist,
  ncclStatGpuMemTotal
};

struct ncclComm;
using ncclComm_t = ncclComm*;
/// Or HIP's: only the handle is used.
using ncclStream_t = CUstream_st*;

struct ncclUniqueId {
  char internal[128];
};

/// How each struct that grows with NCCL's versions begins. The caller's may be shorter or longer than the one here.
struct ncclStructHead {
  static constexpr unsigned kMagic = 0xcafebeef;

  std::size_t size;
  unsigned magic, version;
};
/// Integers are INT_MIN for the default. The members that follow these tune NCCL's own kernels.
struct ncclConfig_t {
  ncclStructHead head;
  int blocking = INT_MIN;
  int cgaClusterSize = INT_MIN, minCTAs = INT_MIN, maxCTAs = INT_MIN;
  const char* netName = nullptr;
  int splitShare = INT_MIN;
  int trafficClass = INT_MIN;
};
struct ncclCollConfig_t {
  ncclStructHead head;
  std::uint64_t tuning[6]{};
  void* launchCompletionEvent = nullptr;
};
struct ncclEncryptionConfig_t {
  ncclStructHead head;
  int mode = 0;  // none
  const char* psk = nullptr;
};
/// The members that are left as zero say which parts of NCCL's device API are there.
struct ncclCommProperties_t {
  ncclStructHead head;
  int rank = 0, nRanks = 0, cudaDev = 0, nvmlDev = 0;
  bool deviceApiSupport = false, multimemSupport = false;
  int ginType = 0;
  int nLsaTeams = 0;
  std::byte moreSupport[108]{};
};
struct ncclTeam_t {
  int nRanks, rank, stride;
};

#pragma GCC visibility push(default)
extern "C" {

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config);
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
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, std::uint64_t* value);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties);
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
ncclResult_t ncclAllReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                              int root, ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                 ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclBroadcastConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                              ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config);
// RCCL's.
ncclResult_t ncclAllReduceWithBias(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                                   ncclComm_t comm, ncclStream_t stream, const void* bias);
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
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, void* window, void** memory);

// These only say that tutti cannot, and so read no argument.
ncclResult_t ncclCommRevoke();
ncclResult_t ncclCommGetUniqueId();
ncclResult_t ncclCommGrow();
ncclResult_t ncclPutSignal();
ncclResult_t ncclSignal();
ncclResult_t ncclWaitSignal();
ncclResult_t ncclDevCommCreate();
ncclResult_t ncclDevCommDestroy();
ncclResult_t ncclGinBarrierCreateRequirement();
ncclResult_t ncclGinInboxA2ACreateRequirement();
ncclResult_t ncclGinOutboxCreateRequirement();
ncclResult_t ncclLsaBarrierCreateRequirement();
ncclResult_t ncclLLA2ACreateRequirement();
ncclResult_t ncclGetLsaDevicePointer();
ncclResult_t ncclGetLsaMultimemDevicePointer();
ncclResult_t ncclGetMultimemDevicePointer();
ncclResult_t ncclGetPeerDevicePointer();
ncclResult_t ncclGetCftDeviceLeInfo();
ncclResult_t ncclGetMultimemDeviceLeInfo();
ncclResult_t ncclGetPeerDeviceLeInfo();
ncclResult_t ncclParamBind();
ncclResult_t ncclParamGet();
ncclResult_t ncclParamGetI8();
ncclResult_t ncclParamGetI16();
ncclResult_t ncclParamGetI32();
ncclResult_t ncclParamGetI64();
ncclResult_t ncclParamGetU8();
ncclResult_t ncclParamGetU16();
ncclResult_t ncclParamGetU32();
ncclResult_t ncclParamGetU64();
ncclResult_t ncclParamGetStr();
ncclResult_t ncclParamGetParameter();
ncclResult_t ncclParamGetAllParameterKeys();
void ncclParamDumpAll();
int ncclLLA2ACalcSlots();

ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamCft(ncclComm_t comm, int mode);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);
void ncclResetDebugInit();
void ncclResetDebugInitInternal();
}
#pragma GCC visibility pop

// NOLINTEND(readability-identifier-naming)
