// A NCCL whose set-up never ends, as on a ring whose opposite machines cannot reach each other.

#include <unistd.h>

#include "lib/nccl/abi.hpp"

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "an error"; }
ncclResult_t ncclGetVersion(int* version) { return *version = 22'809, ncclSuccess; }
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return *id = {}, ncclSuccess; }
ncclResult_t ncclCommInitRank(ncclComm_t* /*comm*/, int /*size*/, ncclUniqueId /*id*/, int /*rank*/) {
  for (;;) pause();
}
