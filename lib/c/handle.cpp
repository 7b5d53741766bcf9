#include "lib/c/handle.hpp"

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/communicator/group.hpp"

using tutti::Communicator;
using tutti::detail::Access;
using tutti::detail::Group;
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
      device(device_text(Access::group_of(made).options().device)),
      interrupt(callback),
      comm_(std::make_shared<Communicator>(std::move(made))) {}

/// Before the lock is taken, which a thread that the child lacks may hold.
void tutti_comm::require_own() const {
  if (generation_ != tutti::detail::fork_generation()) throw tutti::Error(tutti::detail::kInherited);
}

std::shared_ptr<Communicator> tutti_comm::find() const {
  if (generation_ != tutti::detail::fork_generation()) return nullptr;
  const std::scoped_lock lock{mutex_};
  return comm_;
}

std::shared_ptr<Communicator> tutti_comm::get() const {
  require_own();
  const std::scoped_lock lock{mutex_};
  if (closing_) throw tutti::Error(kClosedHandle);
  return comm_;
}

tutti_comm::Busy::Busy(tutti_comm& handle) : calls(handle.calls_) {
  handle.require_own();
  const std::scoped_lock lock{handle.mutex_};
  if (handle.closing_) throw tutti::Error(kClosedHandle);
  comm = handle.comm_;
  if (tutti::detail::interrupted_owner == &handle)
    Access::group_of(*comm).health().fail(
        fmt::format("rank {} made a call from a signal's handler while another was waiting", handle.rank));
  ++calls;
}

void tutti_comm::synchronize() {
  const std::shared_ptr comm = get();
  Group& group = Access::group_of(*comm);
  if (group.options().device != tutti::Device::host())
    InterruptPoll{interrupt, this, [&] { group.abort(); }}.await([&] { group.synchronize(); });
  group.check();
}

void tutti_comm::close() {
  require_own();
  std::unique_lock lock{mutex_};
  const std::shared_ptr comm = comm_;
  if (!comm) return;
  closing_ = true;
  const bool is_in_use = calls_ != 0 || tutti::detail::interrupted_owner == this;
  lock.unlock();

  Group& group = Access::group_of(*comm);
  std::string failure;
  if (is_in_use) {
    group.abort();  // the call that is under way reports it, and frees the communicator as it leaves
  } else {
    InterruptPoll{interrupt, this, [&] { group.abort(); }}.await([&] {
      try {
        group.close();
      } catch (const tutti::Error& error) {
        failure = error.what();
      }
    });
  }
  lock.lock();
  comm_ = nullptr;
  lock.unlock();
  if (!failure.empty()) throw tutti::Error(failure);
}
