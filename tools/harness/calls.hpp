// Any collective by its signature: its buffers, its call and its right result. Shares no code with the library's.
//
// A send stands for a group in which each rank sends to the one `root` further on. A norm's input is its rows, then the
// residual, then the weight; its output is the normalised rows, then the new residual.
#pragma once

#include <cstddef>
#include <span>

#include "lib/communicator/signature.hpp"
#include "tools/harness/payload.hpp"
#include "tutti/communicator.hpp"

namespace tutti::harness {

/// One rank's buffers for a call, in bytes.
struct Buffers {
  Buffers(const detail::Signature& call, int rank, int size);

  std::size_t in = 0, out = 0;
  /// In place, where each lies in the longer one.
  std::size_t in_at = 0, out_at = 0;
};

/// Gemma's for an odd number of rows.
inline RmsNorm norm_of(const detail::Signature& call) { return {1e-5F, call.rows % 2 != 0}; }

void invoke(Communicator& comm, const detail::Signature& call, const void* in, void* out, Stream stream);

/// Writes what `rank` must get when every rank's input is the payload's.
void write_result(const Payload& payload, const detail::Signature& call, int rank, std::span<std::byte> to);

}  // namespace tutti::harness
