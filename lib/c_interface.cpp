#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "lib/arguments.hpp"
#include "lib/options/environment.hpp"
#include "lib/options/values.hpp"
#include "lib/system/error.hpp"
#include "tutti/communicator.hpp"
#include "tutti/tutti.h"

struct tutti_comm final : tutti::Communicator {  // NOLINT(readability-identifier-naming): a C name
  using Communicator::Communicator;
  explicit tutti_comm(Communicator made) : Communicator(std::move(made)) {}
};

namespace tutti::detail {
namespace {

/// The size of the options in the first release that had them.
constexpr std::size_t kLeastOptionsBytes = offsetof(tutti_options, user) + sizeof(void*);
constexpr std::size_t kMostOptionsBytes = 4096;
static_assert(std::has_unique_object_representations_v<tutti_options>, "earlier releases take padding for a member");

/// Fixed, since the error may be a lack of memory.
thread_local std::array<char, 2048> last_error;

void remember(std::string_view error) noexcept {
  *std::copy_n(error.begin(), std::min(error.size(), last_error.size() - 1), last_error.begin()) = 0;
}

/// Whether `action` returned.
template <class Action>
bool attempt(Action action) noexcept {
  try {
    return action(), true;
  } catch (const std::exception& error) {
    remember(error.what());
  } catch (...) {
    remember("a callback of the engine's threw");
  }
  return false;
}

template <class Action>
tutti_status status_of(const tutti_comm* comm, Action action) noexcept {
  if (attempt([&] { comm ? action() : fail("comm is null; expected one from tutti_comm_create"); })) return TUTTI_OK;
  return !comm || attempt([&] { comm->check(); }) ? TUTTI_REFUSED : TUTTI_FAILED;
}

DType dtype_from(tutti_dtype dtype) { return checked_enum<DType>("dtype", dtype); }
Op op_from(tutti_op op) { return checked_enum<Op>("op", op); }
/// Or HIP's: only the handle is kept.
Stream stream_from(tutti_stream stream) { return static_cast<CUstream_st*>(stream); }

/// The caller may have been built against an earlier release or a later one.
tutti_options known_part(const tutti_options& given) {
  if (given.struct_size < kLeastOptionsBytes || given.struct_size > kMostOptionsBytes)
    fail("struct_size is {}; expected sizeof(tutti_options)", given.struct_size);
  tutti_options known{};
  const std::span bytes{reinterpret_cast<const char*>(&given), given.struct_size};
  const std::size_t shared = std::min(bytes.size(), sizeof known);
  if (std::ranges::any_of(bytes.subspan(shared), std::identity{}))
    fail("tutti_options has a member set that tutti {} does not know; expected a later release", TUTTI_VERSION);
  std::memcpy(&known, bytes.data(), shared);
  return known;
}

Options options_from(const tutti_options& given) {
  Options options;
  if (given.size == 0 && given.rank != 0) fail("rank is {}, but size is not set; expected both or neither", given.rank);
  if (given.size != 0) options.rank = given.rank, options.size = given.size;
  if (given.address) options.address = given.address;
  try {
    if (given.device) options.device = parse_device(trimmed(given.device));
  } catch (const Error& error) {
    fail("device is {:?}; {}", std::string_view{given.device}, error.what());
  }
  options =
      read_options(std::move(options), {given.size != 0, given.address || given.allgather, given.device != nullptr});
  if (given.token) options.token = trimmed(given.token);
  if (given.allgather) {
    options.allgather = [given](const void* in, void* out, std::size_t bytes) {
      if (const int code = given.allgather(given.user, in, out, bytes))
        fail("the engine's allgather returned {}", code);
    };
  }
  if (given.logger) {
    options.logger = [given](LogLevel level, std::string_view line) {
      given.logger(given.user, static_cast<tutti_log_level>(level), line.data(), line.size());
    };
  }
  return options;
}

}  // namespace
}  // namespace tutti::detail

using namespace tutti::detail;

const char* tutti_version() { return TUTTI_VERSION; }
const char* tutti_last_error() { return last_error.data(); }

tutti_status tutti_comm_create(tutti_comm** comm, const tutti_options* options) {
  const auto create = [&] {
    if (!comm) fail("comm is null; expected where to put the communicator");
    *comm = nullptr;
    *comm = new tutti_comm{options_from(options ? known_part(*options) : tutti_options{})};
  };
  return attempt(create) ? TUTTI_OK : TUTTI_FAILED;
}

tutti_status tutti_comm_split(tutti_comm* comm, int color, int key, tutti_comm** split) {
  if (!split) return status_of(comm, [] { fail("split is null; expected where to put the communicator"); });
  *split = nullptr;
  const tutti_status status = status_of(comm, [&] {
    if (auto made = comm->split(color, key)) *split = new tutti_comm{std::move(*made)};
  });
  return comm && status != TUTTI_OK ? TUTTI_FAILED : status;
}

void tutti_comm_destroy(tutti_comm* comm) { delete comm; }

void tutti_abort(tutti_comm* comm) {
  if (comm) comm->abort();
}

int tutti_rank(const tutti_comm* comm) { return comm ? comm->rank() : -1; }
int tutti_size(const tutti_comm* comm) { return comm ? comm->size() : -1; }

tutti_status tutti_check(const tutti_comm* comm) {
  return status_of(comm, [&] { comm->check(); });
}

tutti_status tutti_set_timeout(tutti_comm* comm, double seconds) {
  return status_of(comm, [&] { comm->set_timeout(std::chrono::duration<double>{seconds}); });
}

tutti_status tutti_allreduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op,
                             tutti_stream stream) {
  return status_of(comm, [&] { comm->allreduce(in, out, count, dtype_from(dtype), op_from(op), stream_from(stream)); });
}

tutti_status tutti_allgather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                             tutti_stream stream) {
  return tutti_allgather_last_dim(comm, in, out, 1, count, dtype, stream);
}

tutti_status tutti_allgather_last_dim(tutti_comm* comm, const void* in, void* out, size_t rows, size_t width,
                                      tutti_dtype dtype, tutti_stream stream) {
  return status_of(comm,
                   [&] { comm->allgather_last_dim(in, out, rows, width, dtype_from(dtype), stream_from(stream)); });
}

tutti_status tutti_allgatherv(tutti_comm* comm, const void* in, void* out, const size_t* counts, tutti_dtype dtype,
                              tutti_stream stream) {
  return status_of(comm, [&] {
    const auto ranks = static_cast<std::size_t>(counts ? comm->size() : 0);
    comm->allgatherv(in, out, {counts, ranks}, dtype_from(dtype), stream_from(stream));
  });
}

tutti_status tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                  tutti_op op, tutti_stream stream) {
  return status_of(comm,
                   [&] { comm->reduce_scatter(in, out, count, dtype_from(dtype), op_from(op), stream_from(stream)); });
}

tutti_status tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op,
                          int root, tutti_stream stream) {
  return status_of(comm,
                   [&] { comm->reduce(in, out, count, dtype_from(dtype), op_from(op), root, stream_from(stream)); });
}

tutti_status tutti_broadcast(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype, int root,
                             tutti_stream stream) {
  return status_of(comm, [&] { comm->broadcast(in, out, count, dtype_from(dtype), root, stream_from(stream)); });
}

tutti_status tutti_alltoall(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                            tutti_stream stream) {
  return status_of(comm, [&] { comm->alltoall(in, out, count, dtype_from(dtype), stream_from(stream)); });
}

tutti_status tutti_barrier(tutti_comm* comm, tutti_stream stream) {
  return status_of(comm, [&] { comm->barrier(stream_from(stream)); });
}

tutti_status tutti_allreduce_rmsnorm(tutti_comm* comm, const void* in, void* out, void* residual, const void* weight,
                                     size_t rows, size_t width, tutti_dtype dtype, float eps, int unit_offset,
                                     tutti_stream stream) {
  return status_of(comm, [&] {
    comm->allreduce_rmsnorm(in, out, residual, weight, rows, width, dtype_from(dtype), {eps, unit_offset != 0},
                            stream_from(stream));
  });
}

tutti_status tutti_argmax(tutti_comm* comm, const void* in, int64_t* out, size_t rows, size_t width, tutti_dtype dtype,
                          tutti_stream stream) {
  return status_of(comm, [&] { comm->argmax(in, out, rows, width, dtype_from(dtype), stream_from(stream)); });
}

tutti_status tutti_send(tutti_comm* comm, const void* in, size_t count, tutti_dtype dtype, int peer,
                        tutti_stream stream) {
  return status_of(comm, [&] { comm->send(in, count, dtype_from(dtype), peer, stream_from(stream)); });
}

tutti_status tutti_recv(tutti_comm* comm, void* out, size_t count, tutti_dtype dtype, int peer, tutti_stream stream) {
  return status_of(comm, [&] { comm->recv(out, count, dtype_from(dtype), peer, stream_from(stream)); });
}

tutti_status tutti_send_recv(tutti_comm* comm, const tutti_transfer* group, size_t count, tutti_stream stream) {
  return status_of(comm, [&] {
    if (count != 0 && !group) fail("group is null; expected {} transfers", count);
    std::vector<tutti::Transfer> transfers;
    for (const tutti_transfer& each : std::span{group, count})
      transfers.push_back({each.data, each.count, dtype_from(each.dtype), each.peer, each.incoming != 0});
    comm->send_recv(transfers, stream_from(stream));
  });
}
