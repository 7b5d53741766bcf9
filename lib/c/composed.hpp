// Collectives that have no kernel, and are made of those that do. tutti/tutti.h has their rules.
#pragma once

#include <cstddef>
#include <span>

#include "lib/communicator/group.hpp"

namespace tutti::detail {

using Counts = std::span<const std::size_t>;

/// What `prepare` returns. If it throws, that counts as a refused collective.
template <class Prepare>
auto counting_refusal(Communicator& comm, Prepare prepare) {
  decltype(prepare()) result{};
  Access::group_of(comm).collective([&] { result = prepare(); });
  return result;
}

void gather(Communicator& comm, const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream);
void scatter(Communicator& comm, const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream);
void alltoallv(Communicator& comm, const void* in, void* out, Counts send_counts, Counts recv_counts, DType dtype,
               Stream stream);
void reduce_scatterv(Communicator& comm, const void* in, void* out, Counts counts, DType dtype, Op op, Stream stream);
void allreduce_rmsnorm_to(Communicator& comm, const void* in, void* out, const void* residual, void* residual_out,
                          const void* weight, std::size_t rows, std::size_t width, DType dtype, RmsNorm norm,
                          Stream stream);

}  // namespace tutti::detail
