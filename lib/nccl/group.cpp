#include "lib/nccl/group.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "lib/base/threads.hpp"
#include "lib/communicator/transfers.hpp"

namespace tutti::detail::nccl {
namespace {

struct GroupState {
  int depth = 0;
  ncclResult_t refusal = ncclSuccess;
  std::vector<Batch> batches;
};

thread_local GroupState current_group;

void run_transfers(Batch& batch) {
  Group& group = batch.handle->group();
  // Calls run in the order they were made, so empty ones tie the other streams to the first, before and after.
  const auto join_others = [&] {
    for (CUstream_st* stream : std::span{batch.streams}.subspan(1)) send_recv(group, {}, stream, kAsNccl);
  };
  join_others();
  send_recv(group, std::exchange(batch.transfers, {}), batch.streams.front(), kAsNccl);
  join_others();
}

/// False if it has no such step.
bool run_step(Batch& batch, std::size_t index) try {
  if (index < batch.steps.size()) {
    if (batch.steps[index].makes_collective) --batch.unmade_collectives;
    batch.steps[index].run();
  }
  if (index == batch.steps.size() && !batch.transfers.empty()) run_transfers(batch);
  return index <= batch.steps.size();
} catch (const NcclError&) {
  throw;
} catch (const Error&) {
  batch.handle->check();  // or else it was an argument
  throw;
}

/// A step of each in turn: the launches of one rank alone could fill the GPU's queue, behind one that waits for the
/// rest.
void run(std::vector<Batch> batches) {  // NOLINT(performance-unnecessary-value-param): they are busy until they end
  for (std::size_t index = 0, running = batches.size(); running != 0; ++index)
    running = std::ranges::count_if(batches, [&](Batch& batch) { return run_step(batch, index); });
}

/// One thread may hold several ranks, so batches that wait for other ranks get threads of their own.
ncclResult_t run_all(std::string_view function, std::vector<Batch> batches) {
  ncclResult_t result = ncclSuccess;
  std::vector<std::future<void>> running;
  std::vector<Batch> here;
  for (Batch& batch : batches) {
    const bool detaches = batch.sets_up && !batch.handle->blocking;
    const bool waits = batch.sets_up || batch.handle->device == Device::host();
    std::vector<Batch> alone;
    (detaches || (waits && batches.size() > 1) ? alone : here).push_back(std::move(batch));
    if (detaches) {
      auto work = [function, own = std::move(alone)]() mutable { result_of(function, [&] { run(std::move(own)); }); };
      starting_thread([&] { return std::thread{std::move(work)}; }).detach();
      result = ncclInProgress;
    } else if (!alone.empty()) {
      running.push_back(starting_thread([&] { return std::async(std::launch::async, run, std::move(alone)); }));
    }
  }
  run(std::move(here));
  for (std::future<void>& each : running) each.get();
  return result;
}

}  // namespace

Batch::~Batch() {
  if (handle && (unmade_collectives != 0 || !transfers.empty())) handle->count_refused(unmade_collectives, transfers);
}

Transfer& Batch::add(Transfer transfer, ncclStream_t stream) {
  if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
  return transfers.emplace_back(transfer);
}

Batch& batch_for(const Handle::Shared& handle) {
  std::vector<Batch>& batches = current_group.batches;
  const auto found = std::ranges::find(batches, handle, &Batch::handle);
  return found != batches.end() ? *found : batches.emplace_back(handle);
}

Batch& batch_for_collective(ncclComm_t comm) {
  Batch& batch = batch_for(Handle::find(comm));
  ++batch.unmade_collectives;
  return batch;
}

void start_group() { ++current_group.depth; }

ncclResult_t end_group(std::string_view function, ncclResult_t last_call) noexcept {
  return result_of(function, [&] {
    if (current_group.depth == 0) throw NcclError{ncclInvalidUsage, "no group has been started"};
    if (current_group.refusal == ncclSuccess) current_group.refusal = last_call;
    if (--current_group.depth != 0) return last_call;
    GroupState ended = std::exchange(current_group, {});
    return ended.refusal != ncclSuccess ? ended.refusal : run_all(function, std::move(ended.batches));
  });
}

}  // namespace tutti::detail::nccl

using namespace tutti::detail::nccl;

ncclResult_t ncclGroupStart() { return start_group(), ncclSuccess; }
ncclResult_t ncclGroupEnd() { return end_group(__func__); }

ncclResult_t ncclGroupSimulateEnd(void* /*info*/) {
  // These calls were never meant to run, so the other ranks need not have made them.
  if (current_group.depth == 1)
    for (Batch& batch : current_group.batches) batch.unmade_collectives = 0, batch.transfers.clear();
  return end_group(__func__, result_of(__func__, [] { cannot("estimate a group's time"); }));
}
