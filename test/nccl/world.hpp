// Ranks that know tutti only as NCCL.
#pragma once

#include "lib/nccl/abi.hpp"
#include "support/buffer.hpp"
#include "support/script.hpp"

namespace tutti::test {

inline void require(ncclResult_t result) {
  if (result != ncclSuccess)
    throw Error(fmt::format("result {}: {}", static_cast<int>(result), ncclGetLastError(nullptr)));
}

/// As NCCL_CONFIG_INITIALIZER and its kin begin a struct.
template <class T>
constexpr ncclStructHead kHeadOf{sizeof(T), ncclStructHead::kMagic, 23203};

inline std::string last_error() { return ncclGetLastError(nullptr); }

inline ncclUniqueId fresh_id() {
  environment();
  ncclUniqueId id{};
  require(ncclGetUniqueId(&id));
  return id;
}

inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclInternalError;
  require(ncclCommGetAsyncError(comm, &state));
  return state;
}

inline ncclStream_t stream_of(Rank& rank) { return static_cast<ncclStream_t>(rank.engine.stream().handle()); }

inline void run_world(int size, const std::function<void(Rank&, ncclComm_t)>& body,
                      const ncclUniqueId& id = fresh_id()) {
  run_ranks(size, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, size, id, rank.index()));
    body(rank, comm);
    rank.meet();
    require(ncclCommFinalize(comm)), require(ncclCommDestroy(comm));
  });
}

}  // namespace tutti::test
