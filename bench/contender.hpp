#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>

#include "tutti/error.hpp"
#include "tutti/options.hpp"

namespace tutti::bench {

/// Collectives of bf16 among ranks that are all in this process, on GPU 0. Rank N uses the stand-in NIC's node N.
class Contender {
 public:
  virtual ~Contender() = default;

  virtual void allreduce(int rank, const std::byte* in, std::byte* out, std::size_t bytes, cudaStream_t stream) = 0;
  /// Along the last dimension.
  virtual void allgather(int /*rank*/, const std::byte* /*in*/, std::byte* /*out*/, std::size_t /*rows*/,
                         std::size_t /*row_bytes*/, cudaStream_t) {
    throw Error("this contender has no all-gather");
  }
  /// Whether that takes only one row, so that engines follow it with a copy.
  virtual bool needs_reshaping() const { return false; }
};

inline constexpr int kDevicesANode = 2;
inline constexpr std::size_t kLargestBytes = 64 << 20;

std::unique_ptr<Contender> make_tutti(int ranks, Algorithm algorithm, int blocks);

/// `protocol` is a value for NCCL_PROTO, or empty for NCCL's own choice.
std::unique_ptr<Contender> make_nccl(int ranks, const std::string& library, const std::string& protocol);

std::unique_ptr<Contender> make_reference(int ranks, int blocks);

}  // namespace tutti::bench
