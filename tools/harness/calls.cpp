#include "tools/harness/calls.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "lib/names.hpp"

namespace tutti::harness {

using detail::Collective;
using detail::Signature;

Buffers::Buffers(const Signature& call, int rank, int size) {
  const std::size_t element = detail::size_of(call.dtype);
  const std::size_t bytes = call.rows * call.width * element;
  const auto bytes_below = [&](int end) {
    return std::accumulate(call.counts.begin(), call.counts.begin() + end, std::size_t{0}) * element;
  };
  in = out = bytes;
  if (call.collective == Collective::allgather) out *= size, in_at = rank * bytes;
  if (call.collective == Collective::allgatherv)
    in = call.counts[rank] * element, out = bytes_below(size), in_at = bytes_below(rank);
  if (call.collective == Collective::reduce_scatter) in *= size, out_at = rank * bytes;
  if (call.collective == Collective::reduce && rank != call.root) out = 0;
  if (call.collective == Collective::broadcast && rank != call.root) in = 0;
  if (call.collective == Collective::alltoall) in *= size, out *= size;
}

void invoke(Communicator& comm, const Signature& call, const void* in, void* out, Stream stream) {
  switch (call.collective) {
    case Collective::allreduce:
      return comm.allreduce(in, out, call.width, call.dtype, call.op, stream);
    case Collective::allgather:
      return call.rows == 1 ? comm.allgather(in, out, call.width, call.dtype, stream)
                            : comm.allgather_last_dim(in, out, call.rows, call.width, call.dtype, stream);
    case Collective::allgatherv:
      return comm.allgatherv(in, out, call.counts, call.dtype, stream);
    case Collective::reduce_scatter:
      return comm.reduce_scatter(in, out, call.width, call.dtype, call.op, stream);
    case Collective::reduce:
      return comm.reduce(in, out, call.width, call.dtype, call.op, call.root, stream);
    case Collective::broadcast:
      return comm.broadcast(in, out, call.width, call.dtype, call.root, stream);
    case Collective::alltoall:
      return comm.alltoall(in, out, call.width, call.dtype, stream);
    default:
      return comm.barrier(stream);
  }
}

void write_result(const Payload& payload, const Signature& call, int rank, std::span<std::byte> to) {
  if (to.empty()) return;
  const Buffers own{call, rank, payload.ranks};
  if (call.collective == Collective::allreduce) return payload.write_reduction(call.op, to);
  if (call.collective == Collective::allgather) return payload.write_gathered(call.rows, to);
  std::vector<std::byte> whole(own.in);
  if (has_op(call.collective)) {
    payload.write_reduction(call.op, whole);
    std::ranges::copy(std::span{whole}.subspan(own.out_at, own.out), to.begin());
    return;
  }
  auto next = to.begin();
  for (int sender = 0; sender < payload.ranks; ++sender) {
    whole.resize(Buffers{call, sender, payload.ranks}.in);
    payload.write_input(sender, whole);
    const std::size_t part = whole.size() / payload.ranks;
    const std::span all{whole};
    next = std::ranges::copy(call.collective == Collective::alltoall ? all.subspan(rank * part, part) : all, next).out;
  }
}

}  // namespace tutti::harness
