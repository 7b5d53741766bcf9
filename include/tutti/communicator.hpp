#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "tutti/dtype.hpp"
#include "tutti/error.hpp"
#include "tutti/options.hpp"
#include "tutti/paths.hpp"
#include "tutti/resources.hpp"
#include "tutti/stream.hpp"
#include "tutti/transfer.hpp"

namespace tutti {

namespace detail {
class Group;
struct Access;
}  // namespace detail

struct RmsNorm {
  float eps = 1e-6F;
  /// Scales by 1 + weight, as Gemma does.
  bool unit_offset = false;
};

/// One rank's end of a group of 1 to 16 ranks, which must all make the same collective calls in the same order.
///
/// On a GPU a call launches one kernel on `stream`, and may be captured in a graph; its output is good if `check()`
/// passes once the stream has synchronised. On the host a call blocks, and throws if it fails. A call that fails sets
/// every bit of its output. A call refused for its arguments throws Error and writes nothing. The communicator stays
/// usable if all ranks have refused that call, and otherwise fails at the next one.
class TUTTI_API Communicator {
 public:
  /// Collective: all ranks succeed, or all throw the same cause.
  explicit Communicator(const Options& options);
  /// Closes, and only logs a failure. If it has made contexts or windows, that happens when they are gone too. In a
  /// forked child it does nothing.
  ~Communicator();
  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&& other) noexcept;

  int rank() const;
  int size() const;

  /// Combines `count` elements from every rank, in rank order, and gives all ranks the same bits. `in` may be `out`.
  void allreduce(const void* in, void* out, std::size_t count, DType dtype, Op op, Stream stream = {});

  void allreduce(const void* in, void* out, std::size_t count, DType dtype, Stream stream = {}) {
    allreduce(in, out, count, dtype, Op::sum, stream);
  }
  template <Element T>
  void allreduce(const T* in, T* out, std::size_t count, Op op, Stream stream = {}) {
    allreduce(in, out, count, dtype_of<T>, op, stream);
  }
  template <Element T>
  void allreduce(const T* in, T* out, std::size_t count, Stream stream = {}) {
    allreduce(in, out, count, dtype_of<T>, Op::sum, stream);
  }

  /// Joins `count` elements from every rank, in rank order. `in` may be `out + rank() * count`.
  void allgather(const void* in, void* out, std::size_t count, DType dtype, Stream stream = {}) {
    allgather_last_dim(in, out, 1, count, dtype, stream);
  }
  template <Element T>
  void allgather(const T* in, T* out, std::size_t count, Stream stream = {}) {
    allgather(in, out, count, dtype_of<T>, stream);
  }

  /// Joins every rank's row-major `[rows, width]` into `[rows, size() * width]`.
  void allgather_last_dim(const void* in, void* out, std::size_t rows, std::size_t width, DType dtype,
                          Stream stream = {});

  template <Element T>
  void allgather_last_dim(const T* in, T* out, std::size_t rows, std::size_t width, Stream stream = {}) {
    allgather_last_dim(in, out, rows, width, dtype_of<T>, stream);
  }

  /// Joins `counts[r]` elements from each rank r, in rank order. All ranks pass the same counts, which are read before
  /// the call returns. `in` may be this rank's part of `out`.
  void allgatherv(const void* in, void* out, std::span<const std::size_t> counts, DType dtype, Stream stream = {});

  template <Element T>
  void allgatherv(const std::type_identity_t<T>* in, T* out, std::span<const std::size_t> counts, Stream stream = {}) {
    allgatherv(in, out, counts, dtype_of<T>, stream);
  }

  /// Gives rank r the r-th `count` elements of the all-reduce of `size() * count`. `out` may be `in + rank() * count`.
  void reduce_scatter(const void* in, void* out, std::size_t count, DType dtype, Op op, Stream stream = {});

  template <Element T>
  void reduce_scatter(const T* in, T* out, std::size_t count, Op op, Stream stream = {}) {
    reduce_scatter(in, out, count, dtype_of<T>, op, stream);
  }

  /// Gives the all-reduce to `root` alone, where `in` may be `out`. The others' `out` is ignored.
  void reduce(const void* in, void* out, std::size_t count, DType dtype, Op op, int root, Stream stream = {});

  template <Element T>
  void reduce(const T* in, std::type_identity_t<T>* out, std::size_t count, Op op, int root, Stream stream = {}) {
    reduce(in, out, count, dtype_of<T>, op, root, stream);
  }

  /// Gives every rank the `count` elements of `root`, where `in` may be `out`. The others' `in` is ignored.
  void broadcast(const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream = {});

  template <Element T>
  void broadcast(const std::type_identity_t<T>* in, T* out, std::size_t count, int root, Stream stream = {}) {
    broadcast(in, out, count, dtype_of<T>, root, stream);
  }

  /// Gives rank r the r-th `count` elements of every rank, in rank order. `in` may be `out`.
  void alltoall(const void* in, void* out, std::size_t count, DType dtype, Stream stream = {});

  template <Element T>
  void alltoall(const T* in, T* out, std::size_t count, Stream stream = {}) {
    alltoall(in, out, count, dtype_of<T>, stream);
  }

  /// Ends on any rank's stream only once all ranks' streams have come to it.
  void barrier(Stream stream = {});

  // Fused steps, for f16, bf16 and f32. docs/fused.md has the formulas, and tutti/epilogue.hpp takes one of your own.

  /// Adds the sum of all ranks' `[rows, width]` to `residual`, and writes that, normalised by row and scaled by
  /// `weight`, to `out`. `in` may be `out`. A row has at most 128 KiB.
  void allreduce_rmsnorm(const void* in, void* out, void* residual, const void* weight, std::size_t rows,
                         std::size_t width, DType dtype, RmsNorm norm, Stream stream = {});

  template <Element T>
  void allreduce_rmsnorm(const T* in, T* out, T* residual, const T* weight, std::size_t rows, std::size_t width,
                         RmsNorm norm, Stream stream = {}) {
    allreduce_rmsnorm(in, out, residual, weight, rows, width, dtype_of<T>, norm, stream);
  }

  /// Gives each row's lowest index of its largest element, as if all ranks' `[rows, width]` lay side by side. Ranks may
  /// differ in `width`.
  void argmax(const void* in, std::int64_t* out, std::size_t rows, std::size_t width, DType dtype, Stream stream = {});

  template <Element T>
  void argmax(const T* in, std::int64_t* out, std::size_t rows, std::size_t width, Stream stream = {}) {
    argmax(in, out, rows, width, dtype_of<T>, stream);
  }

  // Between two ranks. A rank's nth send to a peer meets that peer's nth recv from it, which must have the same count
  // and type. Either may hold up its stream until the other has started.

  /// Sends and receives that progress together, in whatever order they are listed.
  void send_recv(std::span<const Transfer> transfers, Stream stream = {});

  void send_recv(std::initializer_list<Transfer> transfers, Stream stream = {}) {
    send_recv(std::span{transfers}, stream);
  }
  void send(const void* in, std::size_t count, DType dtype, int peer, Stream stream = {}) {
    send_recv({Transfer::send(in, count, dtype, peer)}, stream);
  }
  void recv(void* out, std::size_t count, DType dtype, int peer, Stream stream = {}) {
    send_recv({Transfer::recv(out, count, dtype, peer)}, stream);
  }
  template <Element T>
  void send(const T* in, std::size_t count, int peer, Stream stream = {}) {
    send(in, count, dtype_of<T>, peer, stream);
  }
  template <Element T>
  void recv(T* out, std::size_t count, int peer, Stream stream = {}) {
    recv(out, count, dtype_of<T>, peer, stream);
  }

  /// Makes a communicator of the ranks that pass the same `color`, in the order of `key` and then of rank, with this
  /// one's options. A negative color joins none. Collective: it waits for earlier calls, and may not be captured.
  std::optional<Communicator> split(int color, int key = 0);

  /// For the device API. Each is collective, waits for this communicator's earlier calls, and may not be captured. If
  /// the request does not fit or differs between ranks, all throw and the communicator stays usable.
  Contexts make_contexts(const Requirements& requirements);
  /// A `device` window is for kernels and the GPU's copies alone, and so may lie in device memory.
  Window make_window(std::size_t bytes, Memory memory = Memory::host);

  /// Throws Error if anything has failed. It is one memory read, and any thread may call it.
  void check() const;

  /// Changes this rank's `Options::timeout`, also for captured graphs and a call that is waiting. Any thread may call
  /// it.
  void set_timeout(std::chrono::duration<double> timeout);

  /// Every path to every peer, by peer. Any thread may call it.
  std::vector<PathInfo> describe() const;
  /// What each of those paths has carried, in the same order. Any thread may call it, also while calls run.
  std::vector<PathStats> stats() const;

  /// Fails the communicator on every rank and frees waiting kernels. Any thread may call it. Memory stays valid, so
  /// live graphs can still be replayed and destroyed.
  void abort() noexcept;

  /// Waits for this rank's kernels, delivers what peers are still owed, and frees the memory. It never waits for what
  /// another rank's program does, so ranks may close their communicators in any order. Later calls throw, and graphs
  /// that hold its calls must not run again. Throws Error if the communicator had failed, or fails now; it is closed
  /// either way, and closing again does nothing.
  void close();

 private:
  friend detail::Access;

  explicit Communicator(std::shared_ptr<detail::Group> group) : group_(std::move(group)) {}
  detail::Group& group() const;

  std::shared_ptr<detail::Group> group_;
};

}  // namespace tutti
