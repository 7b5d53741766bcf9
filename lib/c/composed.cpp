// Each call checks all its arguments before its first step, so that it is refused whole.

#include "lib/c/composed.hpp"

#include <vector>

#include "lib/communicator/arguments.hpp"
#include "lib/communicator/transfers.hpp"

namespace tutti::detail {
namespace {

using Transfers = std::vector<Transfer>;

/// A buffer's parts, as messages to or from each rank.
Transfers parts_of(const Communicator& comm, const void* buffer, Counts counts, DType dtype, bool incoming) {
  if (std::cmp_not_equal(counts.size(), comm.size()))
    fail("got {} counts; expected {}, one a rank", counts.size(), comm.size());
  Transfers parts;
  auto* place = static_cast<std::byte*>(const_cast<void*>(buffer));
  for (int peer = 0; peer < comm.size(); ++peer) {
    parts.push_back({place, counts[peer], dtype, peer, incoming});
    place += checked_message(parts.back(), comm.size()).bytes;
  }
  return parts;
}

void require_runnable(Communicator& comm, std::span<const Transfer> transfers, Stream stream) {
  require_separate(transfers, comm.size());
  for (const Transfer& each : transfers)
    if (each.count != 0)
      Access::group_of(comm).runtime().require_reachable(each.incoming ? "out" : "in", each.data, stream);
}

/// The root's message with each rank, and this rank's `own` with the root.
Transfers star(Communicator& comm, const void* all, Transfer own, Stream stream) {
  if (own.peer < 0 || own.peer >= comm.size())
    fail("root is {}; expected a rank from 0 to {}", own.peer, comm.size() - 1);
  Transfers transfers{own};
  if (own.peer == comm.rank()) {
    transfers = parts_of(comm, all, std::vector(comm.size(), own.count), own.dtype, !own.incoming);
    const auto part = transfers.begin() + comm.rank();
    part->data == own.data ? void(transfers.erase(part)) : transfers.push_back(own);
  }
  require_runnable(comm, transfers, stream);
  return transfers;
}

}  // namespace

void gather(Communicator& comm, const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream) {
  const Transfers transfers =
      counting_refusal(comm, [&] { return star(comm, out, Transfer::send(in, count, dtype, root), stream); });
  compose(Access::group_of(comm), {.collective = Collective::reduce, .dtype = dtype, .root = root}, transfers, stream);
}

void scatter(Communicator& comm, const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream) {
  const Transfers transfers =
      counting_refusal(comm, [&] { return star(comm, in, Transfer::recv(out, count, dtype, root), stream); });
  compose(Access::group_of(comm), {.collective = Collective::broadcast, .dtype = dtype, .root = root}, transfers,
          stream);
}

void alltoallv(Communicator& comm, const void* in, void* out, Counts send_counts, Counts recv_counts, DType dtype,
               Stream stream) {
  const Transfers transfers = counting_refusal(comm, [&] {
    Transfers both = parts_of(comm, in, send_counts, dtype, false);
    std::ranges::copy(parts_of(comm, out, recv_counts, dtype, true), std::back_inserter(both));
    require_runnable(comm, both, stream);
    return both;
  });
  compose(Access::group_of(comm), {Collective::alltoall, dtype}, transfers, stream);
}

/// One `reduce` to each rank, which has the bits of the all-reduce and needs no scratch memory.
void reduce_scatterv(Communicator& comm, const void* in, void* out, Counts counts, DType dtype, Op op, Stream stream) {
  Transfers parts;
  Transfer own{};
  Access::group_of(comm).collective([&] {
    parts = parts_of(comm, in, counts, dtype, false);
    own = Transfer::recv(out, counts[comm.rank()], dtype, comm.rank());
    Transfers buffers = parts;
    if (out != parts[comm.rank()].data) buffers.push_back(own);
    require_runnable(comm, buffers, stream);
  });
  in_steps(Access::group_of(comm), {&own, 1}, stream, [&] {
    for (const Transfer& part : parts) comm.reduce(part.data, out, part.count, dtype, op, part.peer, stream);
  });
}

void allreduce_rmsnorm_to(Communicator& comm, const void* in, void* out, const void* residual, void* residual_out,
                          const void* weight, std::size_t rows, std::size_t width, DType dtype, RmsNorm norm,
                          Stream stream) {
  const auto normalise = [&] {
    comm.allreduce_rmsnorm(in, out, residual_out, weight, rows, width, dtype, norm, stream);
  };
  if (residual == residual_out) return normalise();

  Group& group = Access::group_of(comm);
  const Transfers copy{Transfer::send(residual, rows * width, dtype, comm.rank()),
                       Transfer::recv(residual_out, rows * width, dtype, comm.rank())};
  group.collective([&] {
    const Signature signature{Collective::allreduce_rmsnorm, dtype, Op::sum, rows, width};
    const NormCall call = checked_norm(signature, in, out, residual_out, weight, norm, comm.size());
    require_runnable(comm, copy, stream);
    group.runtime().require_reachable("in", call.in, stream),
        group.runtime().require_reachable("out", call.out, stream);
    group.runtime().require_reachable("weight", call.weight, stream);
  });
  const Transfers outputs{copy[1], Transfer::recv(out, rows * width, dtype, comm.rank())};
  in_steps(group, outputs, stream, [&] {
    group.collective([&] { send_recv_fenced(group, copy, stream); });
    normalise();
  });
}

}  // namespace tutti::detail
