// Each call checks all its arguments before its first step, so that it is refused whole.

#include "lib/c/composed.hpp"

#include <vector>

#include "lib/communicator/arguments.hpp"
#include "lib/communicator/transfers.hpp"

namespace tutti::detail {
namespace {

using Group = std::vector<Transfer>;

/// A buffer's parts, as messages to or from each rank.
Group parts_of(const Communicator& comm, const void* buffer, Counts counts, DType dtype, bool incoming) {
  if (std::cmp_not_equal(counts.size(), comm.size()))
    fail("got {} counts; expected {}, one a rank", counts.size(), comm.size());
  Group parts;
  auto* place = static_cast<std::byte*>(const_cast<void*>(buffer));
  for (int peer = 0; peer < comm.size(); ++peer) {
    parts.push_back({place, counts[peer], dtype, peer, incoming});
    place += checked_message(parts.back(), comm.size()).header.count;
  }
  return parts;
}

void require_runnable(Communicator& comm, std::span<const Transfer> group, Stream stream) {
  require_separate(group, comm.size());
  for (const Transfer& each : group)
    if (each.count != 0)
      Insider::core_of(comm).runtime().require_reachable(each.incoming ? "out" : "in", each.data, stream);
}

/// The root's message with each rank, and this rank's `own` with the root.
Group star(Communicator& comm, const void* all, Transfer own, Stream stream) {
  if (own.peer < 0 || own.peer >= comm.size())
    fail("root is {}; expected a rank from 0 to {}", own.peer, comm.size() - 1);
  Group group{own};
  if (own.peer == comm.rank()) {
    group = parts_of(comm, all, std::vector(comm.size(), own.count), own.dtype, !own.incoming);
    const auto part = group.begin() + comm.rank();
    part->data == own.data ? void(group.erase(part)) : group.push_back(own);
  }
  require_runnable(comm, group, stream);
  return group;
}

}  // namespace

void gather(Communicator& comm, const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream) {
  const Group group =
      counting_refusal(comm, [&] { return star(comm, out, Transfer::send(in, count, dtype, root), stream); });
  compose(Insider::core_of(comm), {.collective = Collective::reduce, .dtype = dtype, .root = root}, group, stream);
}

void scatter(Communicator& comm, const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream) {
  const Group group =
      counting_refusal(comm, [&] { return star(comm, in, Transfer::recv(out, count, dtype, root), stream); });
  compose(Insider::core_of(comm), {.collective = Collective::broadcast, .dtype = dtype, .root = root}, group, stream);
}

void alltoallv(Communicator& comm, const void* in, void* out, Counts send_counts, Counts recv_counts, DType dtype,
               Stream stream) {
  const Group group = counting_refusal(comm, [&] {
    Group both = parts_of(comm, in, send_counts, dtype, false);
    std::ranges::copy(parts_of(comm, out, recv_counts, dtype, true), std::back_inserter(both));
    require_runnable(comm, both, stream);
    return both;
  });
  compose(Insider::core_of(comm), {Collective::alltoall, dtype}, group, stream);
}

/// One `reduce` to each rank, which has the bits of the all-reduce and needs no scratch memory.
void reduce_scatterv(Communicator& comm, const void* in, void* out, Counts counts, DType dtype, Op op, Stream stream) {
  Group parts;
  Transfer own{};
  Insider::core_of(comm).collective([&] {
    parts = parts_of(comm, in, counts, dtype, false);
    own = Transfer::recv(out, counts[comm.rank()], dtype, comm.rank());
    Group buffers = parts;
    if (out != parts[comm.rank()].data) buffers.push_back(own);
    require_runnable(comm, buffers, stream);
  });
  in_steps(Insider::core_of(comm), {&own, 1}, stream, [&] {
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

  Core& core = Insider::core_of(comm);
  const Group copy{Transfer::send(residual, rows * width, dtype, comm.rank()),
                   Transfer::recv(residual_out, rows * width, dtype, comm.rank())};
  core.collective([&] {
    const Signature signature{Collective::allreduce_rmsnorm, dtype, Op::sum, rows, width};
    const NormCall call = checked_norm(signature, in, out, residual_out, weight, norm, comm.size());
    require_runnable(comm, copy, stream);
    core.runtime().require_reachable("in", call.in, stream), core.runtime().require_reachable("out", call.out, stream);
    core.runtime().require_reachable("weight", call.weight, stream);
  });
  const Group outputs{copy[1], Transfer::recv(out, rows * width, dtype, comm.rank())};
  in_steps(core, outputs, stream, [&] {
    core.collective([&] { send_recv_fenced(core, copy, stream); });
    normalise();
  });
}

}  // namespace tutti::detail
