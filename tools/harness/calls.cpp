#include "tools/harness/calls.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "lib/base/names.hpp"
#include "tools/harness/fused.hpp"

namespace tutti::harness {

using detail::Collective;
using detail::Signature;

namespace {

void invoke_norm(Communicator& comm, const Signature& call, const std::byte* in, std::byte* out, Stream stream) {
  const std::size_t count = call.rows * call.width;
  const std::size_t bytes = count * detail::size_of(call.dtype);
  if (in != out)
    comm.send_recv({Transfer::send(in + bytes, count, call.dtype, comm.rank()),
                    Transfer::recv(out + bytes, count, call.dtype, comm.rank())},
                   stream);
  comm.allreduce_rmsnorm(in, out, out + bytes, in + 2 * bytes, call.rows, call.width, call.dtype, norm_of(call),
                         stream);
}

void write_norm(const Payload& payload, const Signature& call, int rank, std::span<std::byte> to) {
  const std::size_t bytes = to.size() / 2;
  const std::size_t row_bytes = bytes / call.rows;
  std::vector<std::byte> in(2 * bytes + row_bytes);
  payload.write_input(rank, in);
  payload.write_reduction(Op::sum, std::span{in}.first(bytes));
  std::copy_n(&in[bytes], bytes, &to[bytes]);
  for (std::size_t at = 0; at < bytes; at += row_bytes)
    rmsnorm(call.dtype, norm_of(call), std::span{in}.subspan(at, row_bytes), std::span{in}.last(row_bytes),
            to.subspan(bytes + at, row_bytes), to.subspan(at, row_bytes));
}

void write_argmax(const Payload& payload, const Signature& call, std::span<std::byte> to) {
  const std::size_t row_bytes = payload.ranks * call.width * detail::size_of(call.dtype);
  std::vector<std::byte> all(call.rows * row_bytes);
  payload.write_gathered(call.rows, all);
  for (std::size_t row = 0; row < call.rows; ++row) {
    const std::int64_t index = argmax(call.dtype, std::span{all}.subspan(row * row_bytes, row_bytes));
    std::memcpy(&to[row * sizeof index], &index, sizeof index);
  }
}

}  // namespace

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
  if (call.collective == Collective::allreduce_rmsnorm) out *= 2, in = out + call.width * element;
  if (call.collective == Collective::argmax) out = call.rows * sizeof(std::int64_t);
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
    case Collective::send:
      return comm.send_recv(
          {Transfer::recv(out, call.width, call.dtype, (comm.rank() + comm.size() - call.root) % comm.size()),
           Transfer::send(in, call.width, call.dtype, (comm.rank() + call.root) % comm.size())},
          stream);
    case Collective::allreduce_rmsnorm:
      return invoke_norm(comm, call, static_cast<const std::byte*>(in), static_cast<std::byte*>(out), stream);
    case Collective::argmax:
      return comm.argmax(in, static_cast<std::int64_t*>(out), call.rows, call.width, call.dtype, stream);
    default:
      return comm.barrier(stream);
  }
}

void write_result(const Payload& payload, const Signature& call, int rank, std::span<std::byte> to) {
  if (to.empty()) return;
  const Buffers own{call, rank, payload.ranks};
  if (call.collective == Collective::allreduce) return payload.write_reduction(call.op, to);
  if (call.collective == Collective::allgather) return payload.write_gathered(call.rows, to);
  if (call.collective == Collective::send)
    return payload.write_input((rank + payload.ranks - call.root) % payload.ranks, to);
  if (call.collective == Collective::allreduce_rmsnorm) return write_norm(payload, call, rank, to);
  if (call.collective == Collective::argmax) return write_argmax(payload, call, to);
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
