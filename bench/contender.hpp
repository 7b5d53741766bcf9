#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>

#include "bench/limits.hpp"
#include "lib/communicator/signature.hpp"
#include "tutti/options.hpp"

namespace tutti::bench {

using detail::Collective;

/// A call on bf16. A broadcast is from rank 0, and a send goes to the next rank, beside a recv from the last.
struct Job {
  bool scatters() const { return collective == Collective::reduce_scatter || collective == Collective::alltoall; }
  bool gathers() const { return collective == Collective::allgather || collective == Collective::alltoall; }
  std::size_t in_bytes(int ranks) const { return count * sizeof(bf16) * (scatters() ? ranks : 1); }
  std::size_t out_bytes(int ranks) const { return count * sizeof(bf16) * (gathers() ? ranks : 1); }
  std::size_t bytes(int ranks) const { return std::max(in_bytes(ranks), out_bytes(ranks)); }

  Collective collective;
  std::size_t count;   // of one rank's part
  std::size_t rows;    // that an all-gather cuts it into
  std::size_t offset;  // of the buffers from alignment, in elements
};

/// Collectives among ranks that are all in this process, on GPU 0. Rank N uses the stand-in NIC's node N.
class Contender {
 public:
  virtual ~Contender() = default;

  virtual void call(int rank, const Job& job, const std::byte* in, std::byte* out, cudaStream_t stream) = 0;
  /// Collective. For a contender that connects at a first call, which no rank's graph may be waiting for.
  virtual void prepare(int /*rank*/, const Job&, const std::byte* /*in*/, std::byte* /*out*/, cudaStream_t) {}
  /// Whether its all-gather takes only one row, so that engines follow it with a copy.
  virtual bool needs_reshaping() const { return false; }
  /// Whether its sums may differ from those in rank order that are rounded once.
  virtual bool may_round() const { return true; }
};

std::unique_ptr<Contender> make_tutti(int ranks, Algorithm algorithm, int blocks, Packing packing);

/// `protocol` is a value for NCCL_PROTO, or empty for NCCL's own choice.
std::unique_ptr<Contender> make_nccl(int ranks, const std::string& library, const std::string& protocol);

std::unique_ptr<Contender> make_reference(int ranks, int blocks);

}  // namespace tutti::bench
