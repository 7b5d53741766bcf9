#include "lib/c/handle.hpp"

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/communicator/group.hpp"

using tutti::Communicator;
using tutti::detail::Core;
using tutti::detail::Insider;
using tutti::detail::InterruptPoll;

namespace {

constexpr const char* kClosedHandle = "the communicator is closed";

std::string device_text(tutti::Device device) {
  const std::string platform = tutti::detail::name_of(device.platform);
  return device == tutti::Device::host() ? platform : fmt::format("{}:{}", platform, device.index);
}

}  // namespace

tutti_comm::tutti_comm(Communicator made, tutti::detail::InterruptCallback callback)
    : rank(made.rank()),
      size(made.size()),
      device(device_text(Insider::core_of(made).options().device)),
      interrupt(callback),
      comm_(std::make_shared<Communicator>(std::move(made))) {}

std::shared_ptr<Communicator> tutti_comm::find() const {
  const std::scoped_lock lock{mutex_};
  return comm_;
}

std::shared_ptr<Communicator> tutti_comm::get() const {
  const std::scoped_lock lock{mutex_};
  if (closing_) throw tutti::Error(kClosedHandle);
  return comm_;
}

tutti_comm::Busy::Busy(tutti_comm& handle) : calls(handle.calls_) {
  const std::scoped_lock lock{handle.mutex_};
  if (handle.closing_) throw tutti::Error(kClosedHandle);
  comm = handle.comm_;
  if (tutti::detail::interrupted_owner == &handle)
    Insider::core_of(*comm).fail_with(
        fmt::format("rank {} made a call from a signal's handler while another was waiting", handle.rank));
  ++calls;
}

void tutti_comm::synchronize() {
  const std::shared_ptr comm = get();
  Core& core = Insider::core_of(*comm);
  if (core.options().device != tutti::Device::host())
    InterruptPoll{interrupt, this, [&] { core.abort(); }}.await([&] { core.runtime().quiesce(); });
  core.check();
}

void tutti_comm::close() {
  std::unique_lock lock{mutex_};
  const std::shared_ptr comm = comm_;
  if (!comm) return;
  closing_ = true;
  const bool is_in_use = calls_ != 0 || tutti::detail::interrupted_owner == this;
  lock.unlock();

  Core& core = Insider::core_of(*comm);
  std::string failure;
  if (is_in_use) {
    core.abort();  // the call that is under way reports it, and frees the communicator as it leaves
  } else {
    InterruptPoll{interrupt, this, [&] { core.abort(); }}.await([&] {
      std::call_once(finished_, [&] {
        core.runtime().quiesce();
        const bool had_failed = core.health().failed() && !core.health().defers_exit();
        // A split that it relays for keeps it running.
        if (core.weak_from_this().use_count() == 1) core.proxy().stop();
        if (had_failed || (core.health().must_log() && !core.health().defers_exit())) failure = core.health().cause();
      });
    });
  }
  lock.lock();
  comm_ = nullptr;
  lock.unlock();
  if (!failure.empty()) throw tutti::Error(failure);
}
