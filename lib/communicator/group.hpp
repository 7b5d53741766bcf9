#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "lib/base/fork.hpp"
#include "lib/communicator/host_progress.hpp"
#include "lib/communicator/plan.hpp"
#include "lib/communicator/rings.hpp"
#include "lib/network/join.hpp"
#include "lib/network/path_table.hpp"
#include "lib/network/regions.hpp"
#include "lib/network/tile_protocol.hpp"
#include "lib/runtime/runtime.hpp"
#include "tutti/communicator.hpp"

namespace tutti::detail {

class DeviceApi;

inline constexpr const char* kInherited = "this communicator belongs to the process that this one was forked from";

/// What a Communicator owns: its ranks' place on a network, its region, and the runtime that launches its kernels.
/// group.cpp has its calls, set_up.cpp and trials.cpp its beginning, and close.cpp its end.
class Group : public std::enable_shared_from_this<Group> {
 public:
  using Shared = std::shared_ptr<Group>;
  /// Changes the options that a subgroup takes from its parent.
  using Adjust = std::function<void(Options&)>;

  /// Collective. Streams start at `first_position`: the same on all ranks, and even laps of every ring.
  static Shared create(const Options& options, std::uint64_t first_position = 0);
  /// Communicator::split. Null for a negative color.
  Shared split(int color, int key, const Adjust& adjust = {});
  /// Collective over `members` alone, which are ranks of this group in their new order. This group may have failed.
  Shared make_subgroup(std::span<const int> members, const Adjust& adjust = {}, std::function<void()> check = {});

  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  /// Waits for its kernels. Another thread may close it meanwhile.
  void synchronize();
  /// Throws Error if it had failed, or fails now. It is closed either way, and closing again does nothing.
  void close();
  /// Aborts it and tells the peers that it has closed, but keeps the memory that graphs may still need.
  void abandon() noexcept;
  /// Whether this process is a forked child of the one that made it, and so has none of its threads or regions.
  bool is_inherited() const { return generation_ != fork_generation(); }
  /// This process's groups that are set up and not closed.
  static std::vector<Shared> all_open();

  int rank() const { return view_.rank; }
  int size() const { return view_.size; }
  void run(const Signature& signature, const void* in, void* out, Stream stream);
  void check() const { health_->check(); }
  bool has_stopped() const { return health_->has_stopped(); }
  void abort() noexcept { health_->abort(abort_cause_); }
  void set_timeout(Seconds timeout);
  const PathTable& paths() const { return paths_; }

  // A refused call is counted, in its place among the others, so that ranks go on only if all have refused it. `run`
  // and the Communicator count their own refusals. A layer above that refuses a call itself must call one of these.

  void refuse_collective() noexcept;
  /// Does nothing if there is no such peer.
  void refuse_transfer(int peer, bool incoming, std::size_t times = 1) noexcept;
  /// Makes a collective call, which counts as refused if it throws.
  template <class Make>
  void collective(Make make) {
    check();
    is_in_collective_.store(calls_block_, std::memory_order_relaxed);
    try {
      make();
      is_in_collective_.store(false, std::memory_order_relaxed);
    } catch (...) {
      is_in_collective_.store(false, std::memory_order_relaxed);
      refuse_collective();
      throw;
    }
  }

  // For calls of other shapes.

  /// Cuts the call, and returns its kernel.
  std::size_t plan(const Signature& signature, Call& call) const;
  /// Starts a kernel on a call of the type that it takes. On the host it also runs it, and throws if that fails.
  void launch(std::size_t kernel, const Call& call, Stream stream, LaunchFn user_kernel = nullptr) {
    start(kernel, call, stream, user_kernel), finish();
  }
  /// The same in two steps, for a call of several kernels: each must run, if only to poison its output.
  void start(std::size_t kernel, const Call& call, Stream stream, LaunchFn user_kernel = nullptr);
  void finish() const {
    if (calls_block_) check();
  }
  Health& health() const { return *health_; }
  const Options& options() const { return options_; }
  const GroupView& view() const { return view_; }
  const GroupRegion& region() const { return *region_; }
  /// Throws Error once it is closed.
  Runtime& runtime() const;
  const Planner& planner() const { return planner_; }
  /// A call of no messages yet.
  TransferCall empty_transfer() const;
  /// Collective, and waits: up to a line from every rank, valid until the next.
  std::span<const std::byte> gather(Collective purpose, std::span<const std::byte> own);
  DeviceApi& device_api() { return *device_api_; }

 private:
  friend DeviceApi;
  friend struct ExitHooks;

  explicit Group(const Options& options);
  ~Group();
  static Shared allocate(const Options& options);

  /// For set-up and for closing.
  Seconds time_limit() const;
  /// Has `steps` run over the network, among these ranks of this group.
  void meet(std::span<const int> members, const Options& options, std::function<void()> check,
            const std::function<void(Bootstrap&)>& steps);
  void set_up(Bootstrap& bootstrap, std::vector<Network::Use> networks, Options options, std::uint64_t first_position);
  InboundParts fill_view(const Topology& topology, const RouteSummary& summary);
  void start_protocols(const RegisteredMemory& memory, const TileProtocol::Plan& plan);
  void make_planner(Bootstrap& bootstrap, const RouteSummary& summary, Packing packing, int resident_blocks,
                    const Log& log);
  Costs calibrate(Bootstrap& bootstrap, int most_blocks, Packing packing, const Log& log);
  void forget_calibration();
  void count_refusals(std::uint64_t* counter, std::size_t times) noexcept;

  void keep(std::unique_ptr<IpcBuffer> buffer);

  void enlist();
  void await_kernels();
  void drain();
  void detach();
  void unmap_peers();
  void await_release();
  void free_memory();

  const unsigned generation_ = fork_generation();
  const Options options_;
  const bool calls_block_;
  const std::string abort_cause_;
  const Log log_;
  const std::shared_ptr<Health> health_;
  Planner planner_;
  GroupView view_{};
  MessagePeers message_peers_{};
  std::array<Stage*, kMaxRanks> stages_{};      // none unless all ranks are on the host, and share memory
  std::uint64_t* message_positions_ = nullptr;  // by channel and queue, in the device's memory
  std::uint64_t* transfer_refusals_ = nullptr;  // by queue, likewise
  std::array<std::uint32_t, kQueues> refused_transfers_{};
  std::uint32_t refused_collectives_ = 0;
  std::map<std::vector<int>, std::uint64_t> meetings_;  // how often each list of ranks has met

  std::atomic<bool> is_in_collective_ = false;  // some thread is, on the host
  std::mutex closing_;
  bool is_closed_ = false;
  Network::Use network_;
  std::shared_ptr<Attachment> attachment_;
  PathTable paths_;
  std::optional<HostProgress> host_progress_;
  // Each of these outlives those after it.
  std::shared_ptr<GroupRegion> region_;
  std::shared_ptr<RmaRegion> rma_region_;
  std::unique_ptr<Runtime> runtime_;
  std::vector<std::unique_ptr<IpcBuffer>> device_buffers_;
  std::unique_ptr<DeviceApi> device_api_;
};

/// The library's own way into a Communicator.
struct Access {
  static Group& group_of(const Communicator& comm) { return comm.group(); }
  static Communicator wrap(Group::Shared group) { return Communicator{std::move(group)}; }
};

}  // namespace tutti::detail
