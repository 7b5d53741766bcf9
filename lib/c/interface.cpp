#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "lib/base/cancel_scope.hpp"
#include "lib/base/error.hpp"
#include "lib/c/composed.hpp"
#include "lib/c/handle.hpp"
#include "lib/c/options.hpp"
#include "lib/communicator/arguments.hpp"
#include "lib/communicator/transfers.hpp"
#include "tutti/tutti.h"

namespace tutti::detail {
namespace {

/// Fixed, since the error may be a lack of memory.
thread_local std::array<char, 2048> last_error;

void remember(std::string_view error) noexcept {
  *std::copy_n(error.begin(), std::min(error.size(), last_error.size() - 1), last_error.begin()) = 0;
}

/// Whether `action` returned.
template <class Action>
bool attempt(Action action) {
  try {
    return action(), true;
  } catch (const std::exception& error) {
    remember(error.what());
  } catch (const abi::__forced_unwind&) {
    throw;  // a callback has ended its thread, as an interpreter's do while it exits
  } catch (...) {
    remember("a callback of the engine's threw");
  }
  return false;
}

template <class Action>
tutti_status status_of(const tutti_comm* comm, Action action) {
  if (attempt([&] { comm ? action() : fail("comm is null; expected one from tutti_comm_create"); })) return TUTTI_OK;
  return !comm || attempt([&] { comm->get()->check(); }) ? TUTTI_REFUSED : TUTTI_FAILED;
}

template <class Action>
tutti_status status_of_call(tutti_comm* comm, Action action) {
  return status_of(comm, [&] { comm->call(action); });
}

// These count a refusal, since the call then never reaches the Communicator.

DType dtype_from(Communicator& comm, tutti_dtype dtype) {
  return counting_refusal(comm, [&] { return checked_enum<DType>("dtype", dtype); });
}
Op op_from(Communicator& comm, tutti_op op) {
  return counting_refusal(comm, [&] { return checked_enum<Op>("op", op); });
}

std::vector<Transfer> transfers_from(Communicator& comm, const tutti_transfer* group, std::size_t count) {
  if (count != 0 && !group) fail("group is null; expected {} transfers", count);
  const std::span given{group, count};
  std::vector<Transfer> transfers;
  transfers.reserve(count);
  try {
    for (const tutti_transfer& each : given)
      transfers.push_back(
          {each.data, each.count, checked_enum<DType>("dtype", each.dtype), each.peer, each.incoming != 0});
  } catch (const Error&) {
    for (const tutti_transfer& each : given) Access::group_of(comm).refuse_transfer(each.peer, each.incoming != 0);
    throw;
  }
  return transfers;
}

Counts counts_from(const Communicator& comm, const std::size_t* counts) {
  return {counts, static_cast<std::size_t>(counts ? comm.size() : 0)};
}

/// Or HIP's: only the handle is kept.
Stream stream_from(tutti_stream stream) { return static_cast<CUstream_st*>(stream); }

/// Runs a set-up that the callback can abort, with the communicator that it splits, if any.
template <class SetUp>
auto interruptibly(const InterruptCallback& callback, tutti_comm* parent, SetUp set_up) {
  std::stop_source stop;
  const CancelScope cancel_scope{callback.function ? stop.get_token() : std::stop_token{}};
  const InterruptPoll poll{callback, parent ? static_cast<void*>(parent) : &stop,
                           [&] { stop.request_stop(), tutti_abort(parent); }};
  return set_up();
}

template <class Item>
void hand_out(const std::vector<Item>& items, const Item** first, std::size_t* count) {
  if (!first || !count) fail("got a null pointer; expected where to put the array and its length");
  *first = items.data(), *count = items.size();
}

}  // namespace
}  // namespace tutti::detail

using namespace tutti::detail;
using tutti::Communicator;

const char* tutti_version() { return TUTTI_VERSION; }
const char* tutti_last_error() { return last_error.data(); }

const char* tutti_platforms() {
  const auto gpu = built_gpu_platform();
  if (!gpu) return "host";
  return gpu == tutti::Device::Platform::cuda ? "host,cuda" : "host,hip";
}

tutti_status tutti_comm_create(tutti_comm** comm, const tutti_options* options) {
  const auto create = [&] {
    if (!comm) fail("comm is null; expected where to put the communicator");
    *comm = nullptr;
    const tutti_options given = options ? known_part(*options) : tutti_options{};
    const InterruptCallback callback = interrupt_of(given);
    *comm =
        new tutti_comm{interruptibly(callback, nullptr, [&] { return Communicator{options_from(given)}; }), callback};
  };
  return attempt(create) ? TUTTI_OK : TUTTI_FAILED;
}

tutti_status tutti_comm_split(tutti_comm* comm, int color, int key, tutti_comm** split) {
  if (!split) {
    tutti_refuse_collective(comm);
    return status_of(comm, [] { fail("split is null; expected where to put the communicator"); });
  }
  *split = nullptr;
  const tutti_status status = status_of_call(comm, [&](Communicator& parent) {
    if (auto made = interruptibly(comm->interrupt, comm, [&] { return parent.split(color, key); }))
      *split = new tutti_comm{std::move(*made), comm->interrupt};
  });
  return comm && status != TUTTI_OK ? TUTTI_FAILED : status;
}

tutti_status tutti_comm_close(tutti_comm* comm) {
  if (!comm) return tutti_check(comm);
  return attempt([&] { comm->close(); }) ? TUTTI_OK : TUTTI_FAILED;
}

void tutti_comm_destroy(tutti_comm* comm) { delete comm; }

void tutti_abort(tutti_comm* comm) {
  if (const std::shared_ptr open = comm ? comm->find() : nullptr) open->abort();
}

int tutti_rank(const tutti_comm* comm) { return comm ? comm->rank : -1; }
int tutti_size(const tutti_comm* comm) { return comm ? comm->size : -1; }
const char* tutti_device(const tutti_comm* comm) { return comm ? comm->device.c_str() : nullptr; }

tutti_status tutti_check(const tutti_comm* comm) {
  return status_of(comm, [&] { comm->get()->check(); });
}

int tutti_has_closed(const tutti_comm* comm, int peer) {
  const std::shared_ptr open = comm ? comm->find() : nullptr;
  return open && peer >= 0 && peer < comm->size && contains(Access::group_of(*open).health().closed_peers, peer);
}

tutti_status tutti_synchronize(tutti_comm* comm) {
  return status_of(comm, [&] { comm->synchronize(); });
}

tutti_status tutti_set_timeout(tutti_comm* comm, double seconds) {
  return status_of(comm, [&] { comm->get()->set_timeout(std::chrono::duration<double>{seconds}); });
}

tutti_status tutti_describe(const tutti_comm* comm, const tutti_path** paths, size_t* count) {
  return status_of(comm, [&] {
    thread_local std::vector<tutti::PathInfo> infos;
    thread_local std::vector<tutti_path> views;
    infos = comm->get()->describe(), views.clear();
    for (const tutti::PathInfo& path : infos) {
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals
      const char* const kind = names(path.kind)[static_cast<std::size_t>(path.kind)].data();
      views.push_back({path.peer, path.mtu, kind, path.via.data(), path.via.size(), path.local.device.c_str(),
                       path.remote.device.c_str(), path.text.c_str()});
    }
    hand_out(views, paths, count);
  });
}

tutti_status tutti_stats(const tutti_comm* comm, const tutti_path_stats** stats, size_t* count) {
  return status_of(comm, [&] {
    thread_local std::vector<tutti_path_stats> all;
    all.clear();
    for (const tutti::PathStats& path : comm->get()->stats())
      all.push_back({path.bytes, path.bytes_given, path.writes, path.errors, path.up});
    hand_out(all, stats, count);
  });
}

void tutti_refuse_collective(tutti_comm* comm) {
  if (const std::shared_ptr open = comm ? comm->find() : nullptr) Access::group_of(*open).refuse_collective();
}

void tutti_refuse_transfer(tutti_comm* comm, int peer, int incoming) {
  if (const std::shared_ptr open = comm ? comm->find() : nullptr)
    Access::group_of(*open).refuse_transfer(peer, incoming != 0);
}

tutti_status tutti_allreduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op,
                             tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    on.allreduce(in, out, count, dtype_from(on, dtype), op_from(on, op), stream_from(stream));
  });
}

tutti_status tutti_allgather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                             tutti_stream stream) {
  return tutti_allgather_last_dim(comm, in, out, 1, count, dtype, stream);
}

tutti_status tutti_allgather_last_dim(tutti_comm* comm, const void* in, void* out, size_t rows, size_t width,
                                      tutti_dtype dtype, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    on.allgather_last_dim(in, out, rows, width, dtype_from(on, dtype), stream_from(stream));
  });
}

tutti_status tutti_allgatherv(tutti_comm* comm, const void* in, void* out, const size_t* counts, tutti_dtype dtype,
                              tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    on.allgatherv(in, out, counts_from(on, counts), dtype_from(on, dtype), stream_from(stream));
  });
}

tutti_status tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                  tutti_op op, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    on.reduce_scatter(in, out, count, dtype_from(on, dtype), op_from(on, op), stream_from(stream));
  });
}

tutti_status tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op,
                          int root, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    on.reduce(in, out, count, dtype_from(on, dtype), op_from(on, op), root, stream_from(stream));
  });
}

tutti_status tutti_broadcast(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, int root,
                             tutti_stream stream) {
  return status_of_call(
      comm, [&](Communicator& on) { on.broadcast(in, out, count, dtype_from(on, dtype), root, stream_from(stream)); });
}

tutti_status tutti_alltoall(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                            tutti_stream stream) {
  return status_of_call(
      comm, [&](Communicator& on) { on.alltoall(in, out, count, dtype_from(on, dtype), stream_from(stream)); });
}

tutti_status tutti_barrier(tutti_comm* comm, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) { on.barrier(stream_from(stream)); });
}

tutti_status tutti_gather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, int root,
                          tutti_stream stream) {
  return status_of_call(
      comm, [&](Communicator& on) { gather(on, in, out, count, dtype_from(on, dtype), root, stream_from(stream)); });
}

tutti_status tutti_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, int root,
                           tutti_stream stream) {
  return status_of_call(
      comm, [&](Communicator& on) { scatter(on, in, out, count, dtype_from(on, dtype), root, stream_from(stream)); });
}

tutti_status tutti_alltoallv(tutti_comm* comm, const void* in, void* out, const size_t* send_counts,
                             const size_t* recv_counts, tutti_dtype dtype, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    alltoallv(on, in, out, counts_from(on, send_counts), counts_from(on, recv_counts), dtype_from(on, dtype),
              stream_from(stream));
  });
}

tutti_status tutti_reduce_scatterv(tutti_comm* comm, const void* in, void* out, const size_t* counts, tutti_dtype dtype,
                                   tutti_op op, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    reduce_scatterv(on, in, out, counts_from(on, counts), dtype_from(on, dtype), op_from(on, op), stream_from(stream));
  });
}

tutti_status tutti_allreduce_rmsnorm(tutti_comm* comm, const void* in, void* out, void* residual, const void* weight,
                                     size_t rows, size_t width, tutti_dtype dtype, float eps, int unit_offset,
                                     tutti_stream stream) {
  return tutti_allreduce_rmsnorm_to(comm, in, out, residual, residual, weight, rows, width, dtype, eps, unit_offset,
                                    stream);
}

tutti_status tutti_allreduce_rmsnorm_to(tutti_comm* comm, const void* in, void* out, const void* residual,
                                        void* residual_out, const void* weight, size_t rows, size_t width,
                                        tutti_dtype dtype, float eps, int unit_offset, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    allreduce_rmsnorm_to(on, in, out, residual, residual_out, weight, rows, width, dtype_from(on, dtype),
                         {eps, unit_offset != 0}, stream_from(stream));
  });
}

tutti_status tutti_argmax(tutti_comm* comm, const void* in, int64_t* out, size_t rows, size_t width, tutti_dtype dtype,
                          tutti_stream stream) {
  return status_of_call(
      comm, [&](Communicator& on) { on.argmax(in, out, rows, width, dtype_from(on, dtype), stream_from(stream)); });
}

tutti_status tutti_send(tutti_comm* comm, const void* in, size_t count, tutti_dtype dtype, int peer,
                        tutti_stream stream) {
  const tutti_transfer transfer{const_cast<void*>(in), count, dtype, peer, 0};
  return tutti_send_recv(comm, &transfer, 1, stream);
}

tutti_status tutti_recv(tutti_comm* comm, void* out, size_t count, tutti_dtype dtype, int peer, tutti_stream stream) {
  const tutti_transfer transfer{out, count, dtype, peer, 1};
  return tutti_send_recv(comm, &transfer, 1, stream);
}

tutti_status tutti_send_recv(tutti_comm* comm, const tutti_transfer* group, size_t count, tutti_stream stream) {
  return status_of_call(comm,
                        [&](Communicator& on) { on.send_recv(transfers_from(on, group, count), stream_from(stream)); });
}

tutti_status tutti_send_recv_bytes(tutti_comm* comm, const tutti_transfer* group, size_t count, tutti_stream stream) {
  return status_of_call(comm, [&](Communicator& on) {
    send_recv(Access::group_of(on), transfers_from(on, group, count), stream_from(stream), {.types = true});
  });
}
