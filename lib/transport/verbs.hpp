// What the two halves of the verbs transport share.
#pragma once

#include <memory>

#include "lib/base/error.hpp"
#include "lib/base/fork.hpp"
#include "lib/transport/nic.hpp"
#include "lib/transport/verbs_library.hpp"

namespace tutti::detail {

class VerbsNic final : public Nic {
 public:
  using Context = VerbsOwner<ibv_context, &Verbs::close_device>;

  /// How a device differs from mlx5.
  struct Limits {
    int queue_depth;       // in work requests, and in completions
    bool ignores_timeout;  // of a queue pair, and has a short one of its own
  };

  VerbsNic(Context context, const Port& port, Limits limits);

  const Port& port() const override { return port_; }
  std::unique_ptr<Registration> register_memory(std::span<std::byte> memory, Access access) override;
  std::unique_ptr<NicConnection> open() override;

  /// Where an address is in the table now: it moves when a link flaps.
  int index_now(const Gid& gid) const;

  ibv_pd* domain() const { return domain_.get(); }
  const Limits& limits() const { return limits_; }

 private:
  Context context_;
  CloseOnFork kept_{context_->cmd_fd};
  Port port_;
  Limits limits_;
  VerbsOwner<ibv_pd, &Verbs::dealloc_pd> domain_;
};

std::unique_ptr<NicConnection> make_verbs_connection(VerbsNic& nic);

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
