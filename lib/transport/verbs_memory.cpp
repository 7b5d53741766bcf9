// Registering memory, and registering it again with a device that has left the bus and come back.

#include <sys/resource.h>

#include <algorithm>
#include <vector>

#include "lib/transport/verbs.hpp"

namespace tutti::detail {
namespace {

using MemoryRegion = VerbsOwner<ibv_mr, &Verbs::dereg_mr>;

MemoryRegion register_with(const OpenDevice& device, std::span<std::byte> memory, Nic::Access access) {
  // No relaxed ordering: a signal must not land before its data.
  const unsigned flags = IBV_ACCESS_LOCAL_WRITE | (access == Nic::Access::remote ? IBV_ACCESS_REMOTE_WRITE : 0);
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  ibv_mr* registered = verbs().reg_mr_iova2(device.domain.get(), memory.data(), memory.size(), address, flags);
  if (rlimit limit{}; !registered && errno == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
    fail(
        "{} cannot register memory: {}. It was to lock another {} MiB, and the limit is {}. Raise it with `ulimit -l "
        "unlimited` (Docker: --ulimit memlock=-1); on Linux 7.0, boot with kho=off",
        device.name, errno_text(ENOMEM), (memory.size() >> 20) + 1,
        limit.rlim_cur == RLIM_INFINITY ? "off" : fmt::format("{} KiB", limit.rlim_cur >> 10));
  return MemoryRegion{made(registered, "ibv_reg_mr", device.name)};
}

}  // namespace

class VerbsNic::Memory final : public Registration {
 public:
  Memory(VerbsNic& nic, std::span<std::byte> memory, Access access) : nic_(nic), memory_(memory), access_(access) {
    const std::scoped_lock lock{nic_.mutex_};
    try {
      take(register_with(*nic_.device_));
    } catch (const Error&) {
      if (!nic_.has_left_bus()) throw;
    }
    nic_.memories_.insert(this);
  }
  ~Memory() override {
    const std::scoped_lock lock{nic_.mutex_};
    nic_.memories_.erase(this), region_.reset();
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  MemoryRegion register_with(const OpenDevice& device) const { return detail::register_with(device, memory_, access_); }
  void take(MemoryRegion region) { local_key = region->lkey, remote_key = region->rkey, region_ = std::move(region); }

 private:
  VerbsNic& nic_;
  std::span<std::byte> memory_;
  Access access_;
  MemoryRegion region_;  // none if the device was away, until it is back
};

std::unique_ptr<Registration> VerbsNic::register_memory(std::span<std::byte> memory, Access access) {
  return std::make_unique<Memory>(*this, memory, access);
}

/// The kernel then fails every call on the context, for good.
bool VerbsNic::has_left_bus() const {
  ibv_port_attr attributes{};
  return verbs().query_port(device_->context.get(), port_.number,
                            reinterpret_cast<_compat_ibv_port_attr*>(&attributes)) == EIO;
}

void VerbsNic::reopen() {
  const std::string_view name = device_->name;
  const DeviceList list;
  const auto found = std::ranges::find(list.devices(), name.substr(0, name.find(':')), verbs().get_device_name);
  if (found == list.devices().end()) fail("{} has left the bus", name);
  auto device = std::make_shared<const OpenDevice>(open_device(*found), name);

  std::vector<MemoryRegion> regions(memories_.size());
  std::ranges::transform(memories_, regions.begin(), [&](const Memory* each) { return each->register_with(*device); });
  for (auto region = regions.begin(); Memory* each : memories_) each->take(std::move(*region++));
  device_ = std::move(device), has_reopened_ = true;
}

}  // namespace tutti::detail
