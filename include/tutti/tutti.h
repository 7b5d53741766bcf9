/* The C interface, for C99 and for any language that can call it. Each function is the tutti::Communicator member of
 * the same name, if there is one, and follows its rules. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define TUTTI_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Enumerations are passed as int. Values never change, and later releases may add more. */

typedef int tutti_status;
enum {
  TUTTI_OK = 0,
  TUTTI_REFUSED = 1, /* nothing was written; the communicator goes on if all ranks refuse the call */
  TUTTI_FAILED = 2   /* the communicator has failed for good, is closed, or could not be made */
};

typedef int tutti_dtype;
enum {
  TUTTI_I8,
  TUTTI_U8,
  TUTTI_I16,
  TUTTI_U16,
  TUTTI_I32,
  TUTTI_U32,
  TUTTI_I64,
  TUTTI_U64,
  TUTTI_F8E4M3,
  TUTTI_F8E5M2,
  TUTTI_F16,
  TUTTI_BF16,
  TUTTI_F32,
  TUTTI_F64
};

typedef int tutti_op;
enum { TUTTI_SUM, TUTTI_PROD, TUTTI_MIN, TUTTI_MAX, TUTTI_AVG };

typedef int tutti_log_level;
enum { TUTTI_LOG_ERROR = 1, TUTTI_LOG_WARN, TUTTI_LOG_INFO };

typedef struct tutti_comm tutti_comm;

/* A cudaStream_t or a hipStream_t. Null is the GPU's default stream, and the only one on the host. */
typedef void* tutti_stream;

/* A member that is zero leaves the choice to the environment. Later releases add members at the end:
 *
 *   tutti_options options = {.struct_size = sizeof options, .device = "cuda:0"}; */
typedef struct tutti_options { /* NOLINT(readability-identifier-naming) */
  size_t struct_size;
  int rank; /* used if `size` is set */
  int size;
  const char* address; /* "host:port", where rank 0 listens */
  const char* device;  /* "host", "cuda:N" or "hip:N" */
  const char* token;
  /* The engine's own all-gather, used instead of an address while the communicator is made. Returns 0 on success. */
  int (*allgather)(void* user, const void* in, void* out, size_t bytes);
  /* Takes each line of the log, on any thread. The line does not end in a NUL. */
  void (*logger)(void* user, tutti_log_level level, const char* line, size_t length);
  void* user; /* must outlive the communicator; the strings need not */
  /* Any other members of tutti::Options, as "name=value" in their variables' syntax. A null pointer ends the list. */
  const char* const* settings;
  /* Asked about every 50 ms, on the thread that waits, during set-up, a call on the host, tutti_synchronize and
   * tutti_comm_close. If it returns non-zero, the set-up or the communicator is aborted. */
  int (*interrupted)(void* user);
  int interrupted_on_main_only; /* whether only the process's first thread asks it */
  /* A datagram socket that takes the log instead of `logger`, for a reader to poll. Each message is a byte for the
   * level, and then the line. It must outlive the communicator. */
  int log_socket;
} tutti_options;

/* One of a group for tutti_send_recv. It is passed in arrays, and so will never change. */
typedef struct tutti_transfer { /* NOLINT(readability-identifier-naming) */
  void* data;
  size_t count;
  tutti_dtype dtype;
  int peer;
  int incoming; /* 0 for a send */
} tutti_transfer;

/* A tutti::PathInfo and a tutti::PathStats. These too are passed in arrays. */
typedef struct tutti_path { /* NOLINT(readability-identifier-naming) */
  int peer;
  int mtu;
  const char* kind; /* "shm", "direct", "forwarded", "relayed" or "tcp" */
  const int* via;
  size_t via_count;
  const char* local_device;
  const char* remote_device;
  const char* text;
} tutti_path;

typedef struct tutti_path_stats { /* NOLINT(readability-identifier-naming) */
  uint64_t bytes;
  uint64_t bytes_given;
  uint64_t writes;
  uint64_t errors;
  int up;
} tutti_path_stats;

/* Such as "0.1.0". */
TUTTI_C_API const char* tutti_version(void);
/* Those of this build: "host", "host,cuda" or "host,hip". */
TUTTI_C_API const char* tutti_platforms(void);
/* Why this thread's last call that did not return TUTTI_OK did not. Valid until its next such call. */
TUTTI_C_API const char* tutti_last_error(void);

/* Collective. `options` may be null. Unless it succeeds, `*comm` becomes null. */
TUTTI_C_API tutti_status tutti_comm_create(tutti_comm** comm, const tutti_options* options);
/* Unless it succeeds with a color that is not negative, `*split` becomes null. */
TUTTI_C_API tutti_status tutti_comm_split(tutti_comm* comm, int color, int key, tutti_comm** split);
/* Does what destroying does, but keeps the handle, and says whether all went well. Later calls fail, and destroying
 * then does not block. Any thread may call it; if another is in a call, it aborts the communicator. */
TUTTI_C_API tutti_status tutti_comm_close(tutti_comm* comm);
/* These two do nothing to a null communicator, and the next three return -1 or null for one. */
TUTTI_C_API void tutti_comm_destroy(tutti_comm* comm);
TUTTI_C_API void tutti_abort(tutti_comm* comm);
TUTTI_C_API int tutti_rank(const tutti_comm* comm);
TUTTI_C_API int tutti_size(const tutti_comm* comm);
TUTTI_C_API const char* tutti_device(const tutti_comm* comm);
TUTTI_C_API tutti_status tutti_check(const tutti_comm* comm);
/* Whether this rank has heard that `peer` has closed its end. */
TUTTI_C_API int tutti_has_closed(const tutti_comm* comm, int peer);
/* Waits for the communicator's kernels, those of launched graphs too, and then checks. */
TUTTI_C_API tutti_status tutti_synchronize(tutti_comm* comm);
TUTTI_C_API tutti_status tutti_set_timeout(tutti_comm* comm, double seconds);
/* Each gives an array that is valid until this thread next calls the same function. */
TUTTI_C_API tutti_status tutti_describe(const tutti_comm* comm, const tutti_path** paths, size_t* count);
TUTTI_C_API tutti_status tutti_stats(const tutti_comm* comm, const tutti_path_stats** stats, size_t* count);

/* For a binding that refuses a call before it gets here: it must count it, once, or this rank's next call could meet
 * the others' previous one. The functions of this header count their own refusals. */
TUTTI_C_API void tutti_refuse_collective(tutti_comm* comm);
TUTTI_C_API void tutti_refuse_transfer(tutti_comm* comm, int peer, int incoming);

TUTTI_C_API tutti_status tutti_allreduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                         tutti_op op, tutti_stream stream);
TUTTI_C_API tutti_status tutti_allgather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                         tutti_stream stream);
TUTTI_C_API tutti_status tutti_allgather_last_dim(tutti_comm* comm, const void* in, void* out, size_t rows,
                                                  size_t width, tutti_dtype dtype, tutti_stream stream);
/* `counts` has one for each rank. */
TUTTI_C_API tutti_status tutti_allgatherv(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                          tutti_dtype dtype, tutti_stream stream);
TUTTI_C_API tutti_status tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out, size_t count,
                                              tutti_dtype dtype, tutti_op op, tutti_stream stream);
TUTTI_C_API tutti_status tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                      tutti_op op, int root, tutti_stream stream);
TUTTI_C_API tutti_status tutti_broadcast(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                         int root, tutti_stream stream);
TUTTI_C_API tutti_status tutti_alltoall(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                        tutti_stream stream);
TUTTI_C_API tutti_status tutti_barrier(tutti_comm* comm, tutti_stream stream);

/* These four are made of other calls, and take several launches. Each rank's parts lie end to end, in rank order, and
 * an array of counts has one for each rank. In the first three, a send or recv of the caller's that has not yet met its
 * other end fails the communicator. */

/* `out` is ignored but on `root`, where `in` may be its own part. */
TUTTI_C_API tutti_status tutti_gather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                      int root, tutti_stream stream);
/* `in` is ignored but on `root`, where `out` may be its own part. */
TUTTI_C_API tutti_status tutti_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                       int root, tutti_stream stream);
TUTTI_C_API tutti_status tutti_alltoallv(tutti_comm* comm, const void* in, void* out, const size_t* send_counts,
                                         const size_t* recv_counts, tutti_dtype dtype, tutti_stream stream);
/* All ranks pass the same `counts`. `out` may be this rank's part of `in`. */
TUTTI_C_API tutti_status tutti_reduce_scatterv(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                               tutti_dtype dtype, tutti_op op, tutti_stream stream);

TUTTI_C_API tutti_status tutti_allreduce_rmsnorm(tutti_comm* comm, const void* in, void* out, void* residual,
                                                 const void* weight, size_t rows, size_t width, tutti_dtype dtype,
                                                 float eps, int unit_offset, tutti_stream stream);
/* The same, but it leaves `residual` alone and writes the new one to `residual_out`. That takes a second launch. */
TUTTI_C_API tutti_status tutti_allreduce_rmsnorm_to(tutti_comm* comm, const void* in, void* out, const void* residual,
                                                    void* residual_out, const void* weight, size_t rows, size_t width,
                                                    tutti_dtype dtype, float eps, int unit_offset, tutti_stream stream);
TUTTI_C_API tutti_status tutti_argmax(tutti_comm* comm, const void* in, int64_t* out, size_t rows, size_t width,
                                      tutti_dtype dtype, tutti_stream stream);

TUTTI_C_API tutti_status tutti_send(tutti_comm* comm, const void* in, size_t count, tutti_dtype dtype, int peer,
                                    tutti_stream stream);
TUTTI_C_API tutti_status tutti_recv(tutti_comm* comm, void* out, size_t count, tutti_dtype dtype, int peer,
                                    tutti_stream stream);
TUTTI_C_API tutti_status tutti_send_recv(tutti_comm* comm, const tutti_transfer* group, size_t count,
                                         tutti_stream stream);
/* The same, but the two ends of a message need agree only on its length in bytes, as with NCCL. Each message counts as
 * u8, and a send's dtype only says how it may be packed. */
TUTTI_C_API tutti_status tutti_send_recv_bytes(tutti_comm* comm, const tutti_transfer* group, size_t count,
                                               tutti_stream stream);

/* For bindings that pay for each argument. Gives a call that has buffers, such as "allreduce", in a form that takes all
 * its arguments as an array of 8-byte words: pointers, int64_t for integers, and double for `eps`. Null if it has no
 * such form: "allgather", "allreduce_rmsnorm" and the groups of messages have none. */
typedef tutti_status (*tutti_packed_call)(const void* words);
TUTTI_C_API tutti_packed_call tutti_packed(const char* name);

#ifdef __cplusplus
}
#endif
