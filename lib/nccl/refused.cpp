// What callers must find in order to load, though tutti cannot do it. They use these only when their user asks.

#include "lib/nccl/result.hpp"

using namespace tutti::detail::nccl;

namespace {

ncclResult_t refuse_by_name(std::string_view function, std::string_view what) {
  return result_of(function, [&] { cannot(what); });
}

constexpr std::string_view kElastic = "revoke or grow a communicator; abort it, and make another";
constexpr std::string_view kOneSided =
    "serve NCCL's one-sided calls, which need its windows; use ncclSend and ncclRecv";
constexpr std::string_view kDeviceApi = "serve NCCL's device API; it has one of its own";
constexpr std::string_view kParameters = "report NCCL's parameters";

}  // namespace

ncclResult_t ncclCommRevoke() { return refuse_by_name(__func__, kElastic); }
ncclResult_t ncclCommGetUniqueId() { return refuse_by_name(__func__, kElastic); }
ncclResult_t ncclCommGrow() { return refuse_by_name(__func__, kElastic); }

ncclResult_t ncclPutSignal() { return refuse_by_name(__func__, kOneSided); }
ncclResult_t ncclSignal() { return refuse_by_name(__func__, kOneSided); }
ncclResult_t ncclWaitSignal() { return refuse_by_name(__func__, kOneSided); }

ncclResult_t ncclDevCommCreate() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclDevCommDestroy() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGinBarrierCreateRequirement() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGinInboxA2ACreateRequirement() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGinOutboxCreateRequirement() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclLsaBarrierCreateRequirement() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclLLA2ACreateRequirement() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGetLsaDevicePointer() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGetLsaMultimemDevicePointer() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGetMultimemDevicePointer() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGetPeerDevicePointer() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGetCftDeviceLeInfo() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGetMultimemDeviceLeInfo() { return refuse_by_name(__func__, kDeviceApi); }
ncclResult_t ncclGetPeerDeviceLeInfo() { return refuse_by_name(__func__, kDeviceApi); }
int ncclLLA2ACalcSlots() { return refuse_by_name(__func__, kDeviceApi), 0; }

ncclResult_t ncclParamBind() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGet() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetI8() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetI16() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetI32() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetI64() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetU8() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetU16() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetU32() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetU64() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetStr() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetParameter() { return refuse_by_name(__func__, kParameters); }
ncclResult_t ncclParamGetAllParameterKeys() { return refuse_by_name(__func__, kParameters); }
void ncclParamDumpAll() { refuse_by_name(__func__, kParameters); }
