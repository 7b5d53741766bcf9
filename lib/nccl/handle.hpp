#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>

#include "lib/communicator/group.hpp"
#include "lib/nccl/result.hpp"

namespace tutti::detail::nccl {

/// What a pre-multiplied sum multiplies by.
struct PreMulScalar {
  DType dtype;
  const std::byte* place;  // or null for `bits`
  std::uint64_t bits;
};

/// What an ncclComm_t stands for, from the call that starts to make it. Any thread may use it.
class Handle {
 public:
  using Shared = std::shared_ptr<Handle>;

  /// Makes one that `find` will find.
  static Shared open(Device device, bool blocking);
  /// Throws Error unless `comm` is open.
  static Shared find(ncclComm_t comm);
  /// Nobody finds it again, and it closes when the calls that still use it have returned.
  static void forget(const Shared& handle);
  /// The same, but its memory stays: freeing it could wait for other communicators' kernels, and graphs may need it.
  static void abort(const Shared& handle);

  Handle(Device its_device, bool is_blocking) : device(its_device), blocking(is_blocking) {}

  ncclComm_t comm() { return reinterpret_cast<ncclComm_t>(this); }

  /// Counts as in progress while the result lives.
  static std::shared_ptr<const void> keep_busy(const Shared& handle);
  /// Called now and then while a set-up waits. It may throw.
  using Poll = void (*)(Time start);
  /// Keeps the communicator that `make` returns, or what it throws, which it also throws on.
  void set_up(const std::function<std::shared_ptr<Group>()>& make, Poll poll);
  bool is_busy() const { return busy_ != 0; }
  /// Throws NcclError if it is not set up, or has failed.
  void check();

  /// Throws NcclError if it is not set up.
  Communicator& communicator();
  Group& group() { return Access::group_of(communicator()); }

  /// Counts calls that this rank will not make, so that it fails rather than pair its later calls with the wrong ones.
  void count_refused(std::size_t collectives, std::span<const Transfer> transfers) noexcept;
  /// How much of its GPU's memory the communicator has taken.
  std::size_t gpu_bytes();

  ncclRedOp_t add_factor(PreMulScalar factor);
  PreMulScalar factor_of(ncclRedOp_t op);
  void remove_factor(ncclRedOp_t op);
  /// Where products wait for their sum, once there is a factor.
  std::span<std::byte> scratch() const { return {static_cast<std::byte*>(scratch_.get()), kScratchBytes}; }

  const Device device;
  const bool blocking;
  std::atomic<bool> suspended = false;  // only for callers to read back

 private:
  static constexpr std::size_t kScratchBytes = 4 << 20;

  /// With the lock held.
  void pass_on_refused() noexcept;

  std::mutex mutex_;
  std::atomic<int> busy_ = 0;
  std::stop_source abort_;
  std::string fault_ = "the communicator is not set up yet";
  // Refused calls wait here while there is no communicator to count them.
  std::size_t refused_collectives_ = 0;
  std::array<std::size_t, kQueues> refused_transfers_{};
  std::map<int, PreMulScalar> factors_;
  std::shared_ptr<void> scratch_;  // it outlives the kernels, which the next one waits for
  std::optional<Communicator> communicator_;
};

}  // namespace tutti::detail::nccl
