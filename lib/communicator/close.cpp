// How a group ends: by `close`, by its destructor, or with its process. It waits for this rank's kernels and for peers'
// proxies, and never for what a peer's program does next.

#include <algorithm>
#include <cstdlib>
#include <list>
#include <set>
#include <utility>

#include "lib/base/ranks.hpp"
#include "lib/communicator/device_api.hpp"
#include "lib/communicator/group.hpp"

namespace tutti::detail {
namespace {

/// Device memory that another process may still have mapped.
struct LentBuffers {
  bool is_mapped() const {
    bool mapped = attachment->is_lending();
    for (const int peer : Ranks{peers_of(attachment->rank(), attachment->size())})
      mapped |= acquire(head_of<InboundHead>(region->mapped(peer)).is_unmapping) != 0;
    return mapped;
  }

  std::shared_ptr<const Attachment> attachment;
  std::shared_ptr<const GroupRegion> region;
  std::vector<std::unique_ptr<IpcBuffer>> buffers;
};

struct Process {
  std::mutex mutex;
  std::set<Group*> open;
  std::vector<Group::Shared> left_open;  // at exit
  std::list<LentBuffers> lent;
  RankSet platforms_hooked = 0;
  int exit_status = 0;
  Seconds last_time_limit = Options{}.timeout;
};

}  // namespace

/// A rank can finish its last call before its own part of it has left, and many programs never close.
struct ExitHooks {
  /// It runs ahead of the handlers of the GPU's runtime, which set-up had started by the time that it was registered.
  static void stop_kernels(int status, void* /*unused*/) {
    of_this_process<Process>().exit_status = status;
    for (const Group::Shared& group : Group::all_open()) {
      if (status != 0) group->health_->abort(fmt::format("rank {} exited with status {}", group->rank(), status));
      if (const std::unique_lock lock{group->closing_, std::try_to_lock}; lock && !group->health_->failed())
        group->await_kernels();
    }
  }

  /// It runs after the program's own handlers and destructors, which may still make calls. So may other threads, and so
  /// nothing is freed.
  [[gnu::destructor]] static void close_all() noexcept try {
    if (Network::is_locked_by_this_thread()) return;  // a signal's handler is exiting
    auto& process = of_this_process<Process>();
    const std::vector<Group::Shared>& groups = process.left_open = Group::all_open();
    for (const Group::Shared& group : groups) {
      const std::unique_lock lock{group->closing_, std::try_to_lock};
      if (!lock || !group->network_) continue;
      // The rest of its tiles would depend on what its peers' programs do.
      if (group->is_in_collective_) group->health_->abort(fmt::format("rank {} exited during a call", group->rank()));
      group->drain();
      group->network_->locked([&](const Proxy&) { group->attachment_->close(); });
    }
    for (const Group::Shared& group : groups) {
      if (const std::unique_lock lock{group->closing_, std::try_to_lock};
          lock && group->network_ && process.exit_status == 0)
        group->await_release();
      group->log_.flush();
    }
    const Seconds limit = groups.empty() ? process.last_time_limit : groups[0]->time_limit();
    Network::end_all(process.exit_status == 0 ? std::optional{limit} : std::nullopt);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): peers will find this rank dead
  }
};

Group::Shared Group::allocate(const Options& options) {
  // A forked child can only leave it alone.
  return {new Group{options}, [](Group* group) { delete (group->is_inherited() ? nullptr : group); }};
}

void Group::enlist() {
  auto& process = of_this_process<Process>();
  const std::scoped_lock lock{process.mutex};
  process.open.insert(this);
  const RankSet platform = only(static_cast<int>(options_.device.platform));
  if (!(std::exchange(process.platforms_hooked, process.platforms_hooked | platform) & platform))
    on_exit(ExitHooks::stop_kernels, nullptr);
}

std::vector<Group::Shared> Group::all_open() {
  std::vector<Shared> all;
  auto& process = of_this_process<Process>();
  const std::scoped_lock lock{process.mutex};
  all.reserve(process.open.size());
  for (Group* group : process.open)
    if (Shared alive = group->weak_from_this().lock()) all.push_back(std::move(alive));
  return all;
}

/// NCCL's callers have no limit on a call, but must not be held up for ever by a peer that has gone.
Seconds Group::time_limit() const {
  const Environment& environment = options_.environment;
  const Seconds timeout = health_->timeout;
  return timeout == 0s && environment.drop_in && !environment.decided.contains("timeout") ? Options{}.timeout : timeout;
}

Group::~Group() {
  // Peers' kernels may be waiting for a signal that will now never come.
  if (rma_region_ && std::uncaught_exceptions() != 0) abort();
  try {
    is_closed_ ? free_memory() : close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the log has it
  }
}

void Group::close() {
  std::unique_lock lock{closing_};
  if (std::exchange(is_closed_, true)) return;
  {
    auto& process = of_this_process<Process>();
    const std::scoped_lock process_lock{process.mutex};
    if (process.open.erase(this) != 0) process.last_time_limit = time_limit();
  }
  await_kernels();
  const bool had_failed = health_->failed() && !health_->defers_exit();
  if (attachment_ && network_) drain();
  const bool has_failed = had_failed || (health_->must_log() && !health_->defers_exit());
  health_->close();
  if (attachment_ && network_) detach();
  network_ = nullptr;
  free_memory();
  lock.unlock();  // the logger may be closing too
  log_.release_logger();
  if (has_failed) throw Error(std::string{health_->cause()});
}

void Group::synchronize() {
  const std::scoped_lock lock{closing_};
  if (runtime_) runtime_->quiesce();
}

void Group::abandon() noexcept {
  abort();
  const std::unique_lock lock{closing_, std::try_to_lock};
  // Its graphs may yet write peers' device buffers, which they would then free.
  if (!lock || !network_ || !device_buffers_.empty()) return;
  network_->locked([&](const Proxy&) { attachment_->close(); });
}

void Group::await_kernels() {
  health_->timeout = time_limit();
  if (runtime_) runtime_->quiesce();
}

/// Waits until the peers have all that this rank's calls have sent.
void Group::drain() {
  const Time start = Clock::now();
  bool has_warned = false;
  network_->locked([&](const Proxy&) { attachment_->begin_closing(); });
  network_->await([&](const Proxy&, Time now) {
    const RankSet owed = health_->failed() ? 0 : attachment_->undelivered();
    if (owed && now >= deadline_after(time_limit(), start))
      health_->fail(fmt::format("rank {} closed before {} had taken its last data", rank(), name_ranks(owed)));
    if (owed && now - start >= kLateAfter && !std::exchange(has_warned, true))
      log_.warn("closing, and still waiting for {} to take its data", name_ranks(owed));
    return owed == 0;
  });
}

void Group::detach() {
  network_->locked([&](const Proxy&) { device_api_->stop(); });
  device_api_->stop_copying();
  unmap_peers();
  network_->locked([&](const Proxy&) { attachment_->close(); });
  await_release();
}

/// Peers learn when this is done from the region, since it may be long after the closing.
void Group::unmap_peers() {
  if (device_buffers_.empty()) return;
  std::uint64_t& is_unmapping = region_->inbound_head().is_unmapping;
  release(is_unmapping, 1);
  const std::shared_ptr<void> until_done{&is_unmapping, [region = region_](std::uint64_t* word) { release(*word, 0); }};
  for (const auto& buffer : device_buffers_) buffer->unmap_peers(until_done);
}

/// What a frozen peer holds up is left to the network.
void Group::await_release() {
  const Time deadline = deadline_after(kLateAfter);
  network_->await([&](const Proxy&, Time now) {
    return (!health_->must_exit() || health_->defers_exit()) &&
           (now >= deadline || attachment_->awaited() == attachment_->silent_for(kLateAfter, now));
  });
}

void Group::free_memory() {
  std::list<LentBuffers> unneeded;  // freed outside the lock
  auto& process = of_this_process<Process>();
  // Contexts and windows stay valid for as long as the program holds them.
  const bool is_in_use = device_api_->has_allocations();
  {
    const std::scoped_lock lock{process.mutex};
    if (!is_in_use && attachment_ && !device_buffers_.empty())
      process.lent.push_back({attachment_, region_, std::move(device_buffers_)});
    for (auto next = process.lent.begin(); next != process.lent.end();)
      if (const auto each = next++; !each->is_mapped()) unneeded.splice(unneeded.end(), process.lent, each);
  }
  if (!is_in_use) device_api_->free_sdma_queues(), runtime_ = nullptr, rma_region_ = nullptr, region_ = nullptr;
}

}  // namespace tutti::detail
