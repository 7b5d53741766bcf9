#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "lib/communicator/arena.hpp"
#include "lib/communicator/plan.hpp"
#include "lib/network/connect.hpp"
#include "lib/network/proxy.hpp"
#include "lib/runtime/runtime.hpp"
#include "lib/transport/copy_queue.hpp"
#include "tutti/communicator.hpp"
#include "tutti/views.hpp"

namespace tutti::detail {

class Group;

/// What a communicator takes over from whatever makes it.
struct Origin {
  std::shared_ptr<Rota> rota = std::make_shared<Rota>();
  /// Of a split: the communicator whose proxy relays for it, if any must.
  std::shared_ptr<Group> root{};
  std::optional<Inheritance> inheritance{};
};

/// What a Communicator owns. Members are in the order that lets each outlive those that use it.
class Group : public std::enable_shared_from_this<Group> {
 public:
  /// Collective. Sequences count on from `first_sequence`, which all ranks must share.
  explicit Group(const Options& options, std::uint64_t first_sequence = 0, Origin origin = {});
  ~Group();
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  int rank() const { return view_.rank; }
  int size() const { return view_.size; }
  void run(const Signature& signature, const void* in, void* out, Stream stream);
  void check() const { health_->check(); }
  bool has_stopped() const { return acquire(region_->outbound_head().abort) != 0; }
  void abort() noexcept { health_->abort(abort_cause_); }
  void set_timeout(Seconds timeout);
  const PathTable& paths() const { return fabric_.table; }

  // A refused call is counted, in its place among the others, so that ranks go on only if all have refused it. `run`
  // and the Communicator count their own refusals. A layer above that refuses a call itself must call one of these.

  void refuse_collective() noexcept;
  /// Does nothing if there is no such peer.
  void refuse_transfer(int peer, bool incoming, std::size_t times = 1) noexcept;
  /// Makes a collective call, which counts as refused if it throws.
  template <class Make>
  void collective(Make make) {
    check();
    try {
      make();
    } catch (...) {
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
  const Health& health() const { return *health_; }
  const Options& options() const { return options_; }
  const Origin& origin() const { return origin_; }
  const GroupView& view() const { return view_; }
  Proxy& proxy() { return *proxy_; }
  /// How many slices each queue of the last channel has moved.
  std::uint64_t* set_up_pieces() { return set_up_pieces_.data(); }
  /// A call of no messages yet, on the users' channels.
  TransferCall empty_transfer() const;

  // For the device API's resources.

  /// Collective, and waits: up to a line from every rank, valid until the next.
  std::span<const std::byte> gather(Collective purpose, std::span<const std::byte> own);
  /// Collective: returns when every rank's commands so far are done, and it has signalled on each connection to this
  /// one.
  void flush_all();
  void fail_with(std::string_view cause) noexcept { health_->fail(cause); }
  const DeviceComm& comm() const { return device_comm_; }
  bool has_device_buffer() const { return device_buffer_ != nullptr; }
  const Fabric& fabric() const { return fabric_; }
  const Region& region() const { return *region_; }
  Runtime& runtime() { return *runtime_; }
  /// Both count lines.
  Arena& stripes() { return stripes_; }
  Arena& windows() { return windows_; }

 private:
  void count_refusals(std::uint64_t* counter, std::size_t times) noexcept;
  void fill_view();
  void fill_wiring();
  void make_copy_queues(std::size_t threshold);
  Costs measure(Bootstrap& bootstrap, std::byte* scratch);
  void forget_calibration();
  void close_together() noexcept;

  Origin origin_;
  Options options_;
  Planner planner_;
  bool calls_block_;
  bool has_gpu_threads_ = false;  // whether any two ranks on GPUs share a process
  std::string abort_cause_;
  Log log_;
  GroupView view_{};
  DeviceComm device_comm_{};
  std::uint64_t* slices_moved_ = nullptr;
  std::uint64_t* transfer_refusals_ = nullptr;  // by queue, in the device's memory
  std::array<std::uint32_t, kQueues> refused_transfers_{};
  std::uint32_t refused_collectives_ = 0;
  std::array<std::uint64_t, kQueues> set_up_pieces_{};
  Arena stripes_{kStripeLines}, windows_;
  std::unique_ptr<Region> region_;
  std::unique_ptr<Health> health_;
  Fabric fabric_;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<IpcBuffer> device_buffer_;
  std::deque<CopyQueue> copy_queues_;
  std::unique_ptr<StatusWriter> beacon_;
  std::unique_ptr<Proxy> proxy_;
};

/// The library's own way into a Communicator.
struct Access {
  static Group& group_of(const Communicator& comm) { return comm.group(); }
  static Communicator wrap(std::shared_ptr<Group> group) { return Communicator{std::move(group)}; }
};

}  // namespace tutti::detail
