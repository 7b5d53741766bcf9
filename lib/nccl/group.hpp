// NCCL's groups. Every call is made in one: the caller's, or else one of its own.
#pragma once

#include <functional>
#include <vector>

#include "lib/nccl/handle.hpp"

namespace tutti::detail::nccl {

/// What a group holds for one communicator. Its steps run in order, and then all its transfers together.
///
/// A call is noted here before its arguments are checked. Whatever has not reached the communicator when the batch is
/// destroyed counts as refused, and from there on the communicator does the counting.
struct Batch {
  struct Step {
    std::function<void()> run;
    bool makes_collective = false;  // true of one step of each collective call: the first that the communicator sees
  };

  explicit Batch(Handle::Shared its_handle) : handle(std::move(its_handle)) {}
  Batch(Batch&&) = default;
  Batch& operator=(Batch&&) = delete;
  ~Batch();

  Transfer& add(Transfer transfer, ncclStream_t stream);

  Handle::Shared handle;
  std::vector<Step> steps;
  std::size_t unmade_collectives = 0;
  bool sets_up = false;  // whether any step makes a communicator, and so waits for other ranks
  std::vector<Transfer> transfers;
  std::vector<ncclStream_t> streams;  // theirs
};

/// Of the calling thread's group.
Batch& batch_for(const Handle::Shared& handle);
/// The same, with one more collective call noted in it.
Batch& batch_for_collective(ncclComm_t comm);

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
