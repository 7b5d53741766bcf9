// What the parts of the verbs transport share.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>

#include "lib/base/error.hpp"
#include "lib/base/fork.hpp"
#include "lib/transport/nic.hpp"
#include "lib/transport/verbs_library.hpp"

namespace tutti::detail {

/// The devices that are on the bus now.
class DeviceList {
 public:
  std::span<ibv_device* const> devices() const { return {list_.get(), list_ ? static_cast<std::size_t>(count_) : 0}; }

 private:
  int count_ = 0;  // stays 0 if the kernel has no RDMA support
  VerbsOwner<ibv_device*, &Verbs::free_device_list> list_{verbs().get_device_list(&count_)};
};

using VerbsContext = VerbsOwner<ibv_context, &Verbs::close_device>;

VerbsContext open_device(ibv_device* device);

/// A port's own context. Queue pairs share it, and may outlive the device's stay on the bus.
struct OpenDevice {
  OpenDevice(VerbsContext opened, std::string_view port_name);

  std::string name;
  VerbsContext context;
  CloseOnFork kept{context->cmd_fd};
  VerbsOwner<ibv_pd, &Verbs::dealloc_pd> domain;
};

/// Any thread may use it.
class VerbsNic final : public Nic {
 public:
  /// How a device differs from mlx5.
  struct Limits {
    int queue_depth;       // in work requests, and in completions
    bool ignores_timeout;  // of a queue pair, and has a short one of its own
  };

  VerbsNic(VerbsContext context, const Port& port, Limits limits);

  const Port& port() const override { return port_; }
  std::unique_ptr<Registration> register_memory(std::span<std::byte> memory, Access access) override;
  std::unique_ptr<NicConnection> open() override;
  bool has_reopened() const override { return has_reopened_; }

  /// Where an address is in the table now: it moves when a link flaps.
  int index_now(const OpenDevice& device, const Gid& gid) const;

  const Limits& limits() const { return limits_; }

 private:
  class Memory;

  // These need the lock.
  bool has_left_bus() const;
  void reopen();

  const Port port_;
  const Limits limits_;
  std::mutex mutex_;
  std::shared_ptr<const OpenDevice> device_;
  std::set<Memory*> memories_;
  std::atomic<bool> has_reopened_ = false;
};

std::unique_ptr<NicConnection> make_verbs_connection(VerbsNic& nic, std::shared_ptr<const OpenDevice> device);

/// Passes on what a verbs call made, or throws its errno.
template <class T>
T* made(T* object, std::string_view call, std::string_view device) {
  if (!object) fail("{} failed on {}: {}", call, device, errno_text());
  return object;
}

/// For the verbs calls that return an errno.
inline void require_done(int code, std::string_view call, std::string_view device) {
  if (code != 0) fail("{} failed on {}: {}", call, device, errno_text(code));
}

}  // namespace tutti::detail
