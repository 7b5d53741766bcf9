// NCCL's groups. Every call is made in one: the caller's, or else one of its own.
#pragma once

#include <functional>
#include <vector>

#include "lib/nccl/handle.hpp"

namespace tutti::detail::nccl {

/// What a group holds for one communicator. Its steps run in order, and then all its transfers together.
struct Batch {
  void add(Transfer transfer, ncclStream_t stream);

  Handle::Shared handle;
  std::vector<std::function<void()>> steps{};
  bool sets_up = false;  // whether any of them makes a communicator, and so waits for other ranks
  std::vector<Transfer> transfers{};
  std::vector<ncclStream_t> streams{};  // theirs
};

/// Of the calling thread's group.
Batch& batch_for(const Handle::Shared& handle);

void start_group();
/// The outermost end runs the group, or drops it all if any of its calls has been refused.
ncclResult_t end_group(std::string_view function, ncclResult_t last_call = ncclSuccess) noexcept;

/// Makes a call of which `add` puts the work into batches.
template <class Add>
ncclResult_t in_group(std::string_view function, Add add) noexcept {
  start_group();
  return end_group(function, result_of(function, add));
}

}  // namespace tutti::detail::nccl
