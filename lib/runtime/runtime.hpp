#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/table.hpp"
#include "lib/runtime/copy_engine.hpp"
#include "lib/runtime/sdma_node.hpp"
#include "tutti/detail/collective/user_kernels.hpp"
#include "tutti/error.hpp"
#include "tutti/options.hpp"
#include "tutti/stream.hpp"

namespace tutti::detail {

/// The device's runtime would not start a valid call, or may have started it: this rank is out of step.
struct LaunchFailure : Error {
  using Error::Error;
};

/// For kernels that run at set-up with no peers, and so touch no region.
inline GroupView single_rank_view(GroupState* state) {
  GroupView view{};
  view.state = state, view.size = 1;
  return view;
}

inline GroupState state_at(std::uint64_t position) {
  GroupState state{};
  std::ranges::fill(state.positions[0].tiles, position);
  return state;
}

/// Device memory of which every rank on a machine makes its own, and maps the others'.
class IpcBuffer {
 public:
  struct IpcHandle {
    std::uint64_t id;                  // for ranks in the same process
    std::array<std::byte, 64> handle;  // for the rest
  };

  virtual ~IpcBuffer() = default;

  virtual IpcHandle ipc_handle() const = 0;
  /// Kernels' address for any rank's, until `unmap_peers`. Throws Error if this device cannot reach it.
  virtual std::byte* map(const IpcHandle& ipc_handle) = 0;
  /// Whether it has mapped another process's. Then its own must outlive that process's mapping of it.
  virtual bool is_shared_between_processes() const = 0;
  /// That may be put off, like any freeing on a GPU. It holds `until_done` so long.
  virtual void unmap_peers(std::shared_ptr<void> until_done) noexcept = 0;
};

/// A platform's host side: what a communicator asks of the device that runs its kernels. All allocating and loading
/// is done before the first launch.
class Runtime {
 public:
  virtual ~Runtime() = default;

  /// Keeps `memory` from being freed before the runtime's own, which on a GPU may outlast the runtime.
  virtual void keep(std::shared_ptr<void> memory) = 0;
  /// Lets kernels reach host memory, whose `owner` it keeps, and returns their address for it.
  virtual std::byte* expose(std::span<std::byte> memory, std::shared_ptr<void> owner) = 0;
  /// From now on users' kernels may wait for a group's other ranks, and freeing memory would wait for those.
  virtual void expect_users_kernels(std::uint64_t /*group*/) {}
  /// How much exposed memory should be locked in memory, but could not be.
  virtual std::size_t pageable_bytes() const { return 0; }

  /// In the device's memory.
  virtual GroupState* state() = 0;
  /// How many of the largest blocks it can run at once. 0 on the host, where blocks take turns.
  virtual int resident_blocks() const = 0;

  /// Zeroed memory of the device's, for the runtime's lifetime.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// How much of a GPU's memory it has taken, with the shared memory that it has made.
  virtual std::size_t gpu_bytes() const = 0;
  /// Zeroes some of it again, and waits for that alone.
  virtual void clear(std::span<std::byte> memory) = 0;
  /// Copies into it likewise.
  virtual void fill(std::byte* to, std::span<const std::byte> from) = 0;

  /// Zeroed. None on the host, whose memory is shared already.
  virtual std::unique_ptr<IpcBuffer> make_ipc_buffer(std::size_t bytes) = 0;
  virtual std::unique_ptr<CopyEngine> make_copy_engine() = 0;
  /// Throws Error for an AMD GPU whose engines take other packets than tutti's.
  virtual SdmaNode sdma_node() const { return {}; }

  /// Starts the kernel behind earlier eager ones and ahead of later ones, on no stream of the engine's.
  virtual void post(std::size_t kernel, const GroupView& view, const Call& call) = 0;
  /// The same, so many times, and waits for it.
  virtual void run(std::size_t kernel, const GroupView& view, const Call& call, int times) = 0;

  /// Starts the kernel, or on the host runs it; or has `user_kernel` do so with one of its own. `call` is of the type
  /// that the kernel takes. If this throws anything but LaunchFailure, nothing has run.
  virtual void launch(std::size_t kernel, const GroupView& view, const Call& call, Stream stream,
                      LaunchFn user_kernel) = 0;
  /// Records an event of the engine's on its stream.
  virtual void record(void* event, Stream stream) = 0;
  /// Throws Error if kernels would fault on a buffer. `launch` sees to the call's `in` and `out`.
  virtual void require_reachable(std::string_view name, const void* buffer, Stream stream) const = 0;

  /// From now on a graph's calls take their turn among the others when it is launched, as NCCL's do.
  virtual void order_replays() = 0;
  /// Whether a graph that has captured a call may still exist.
  virtual bool has_graphs() const = 0;

  /// Returns when no kernel is queued or running.
  virtual void quiesce() noexcept = 0;
};

/// Each throws Error if the device does not exist. Streams start at `first_position`.
std::unique_ptr<Runtime> make_runtime(Device device, std::uint64_t first_position);
std::unique_ptr<Runtime> make_host_runtime(std::uint64_t first_position);

/// The GPU platform of this build, if it has one.
std::optional<Device::Platform> built_gpu_platform();
/// The calling thread's. Throws Error if there is none.
Device current_gpu();
/// Memory of a device's that outlives any communicator.
std::shared_ptr<void> allocate_on(Device device, std::size_t bytes);

/// A build has at most one GPU platform. One with none lacks these.
int current_gpu_index();
std::shared_ptr<void> allocate_on_gpu(int index, std::size_t bytes);
Device::Platform gpu_platform();
std::unique_ptr<Runtime> make_gpu_runtime(int index, std::uint64_t first_position);

}  // namespace tutti::detail
