#include "lib/communicator/group.hpp"

#include <unistd.h>

#include <random>

#include "lib/base/cancel_scope.hpp"
#include "lib/base/names.hpp"
#include "lib/base/ranks.hpp"
#include "lib/base/standard_streams.hpp"
#include "lib/bootstrap/agreement.hpp"
#include "lib/communicator/arguments.hpp"
#include "lib/communicator/device_buffers.hpp"

namespace tutti::detail {
namespace {

/// The same for a process's threads alone. Process ids repeat between containers, and random bits across a fork.
std::uint64_t process_mark() {
  static const std::uint64_t drawn = std::random_device{}();
  return drawn << 32 | static_cast<std::uint32_t>(getpid());
}

/// With no peer there is nothing to wait for, and every block helps.
constexpr Costs kCostsOfCopying{.latency = 1, .put = 0, .single_context_byte = 1, .byte = 0};

}  // namespace

Group::Group(const Options& options, std::uint64_t first_sequence, Origin origin)
    : origin_(std::move(origin)),
      options_(options),
      calls_block_(options.device.platform == Device::Platform::host),
      abort_cause_(fmt::format("rank {} aborted the communicator", options.rank)),
      log_(options.rank, options.log, options.logger),
      windows_((options.window_bytes + kLineBytes - 1) / kLineBytes) {
  view_.rank = options.rank, view_.size = options.size;
  options_.allgather = {};     // it is for set-up alone
  reserve_standard_streams();  // from the drivers
  Bootstrap bootstrap{options, log_};
  require_agreement(bootstrap, options);
  bootstrap.run_on_all([&] {
    runtime_ = make_runtime(options.device, first_sequence);
    if (options.graph_mixing) runtime_->order_replays();
    slices_moved_ = reinterpret_cast<std::uint64_t*>(runtime_->allocate((kUsersChannels + 1) * sizeof set_up_pieces_));
    transfer_refusals_ = slices_moved_ + kUsersChannels * set_up_pieces_.size();
    region_ = std::make_unique<Region>(options.size, first_sequence, options.window_bytes);
    health_ = std::make_unique<Health>(*region_, options.on_failure);
  });
  const std::stop_callback free_trials{CancelScope::token(), [this] { abort(); }};
  fabric_ = connect_fabric(bootstrap, *region_, options, log_, origin_.inheritance ? &*origin_.inheritance : nullptr);
  if (!fabric_.uses_post) origin_.root = nullptr;
  const std::vector marks = bootstrap.run_on_all([&] {
    fill_view();
    return calls_block_ ? 0 : process_mark();
  });
  has_gpu_threads_ = std::ranges::any_of(marks, [&](auto mark) { return mark && std::ranges::count(marks, mark) > 1; });
  if (!view_.proxied) device_buffer_ = make_device_buffers(bootstrap, *runtime_, *region_, view_, options, log_);
  try {
    std::byte* scratch = nullptr;
    const bool has_choices = size() > 1 && (options.algorithm == Algorithm::automatic || options.blocks == 0);
    bootstrap.run_on_all([&] {
      if (has_choices) scratch = runtime_->allocate(kCalibrationBytes);
      fill_wiring();
      make_copy_queues(options.copy_threshold);
      beacon_ =
          std::make_unique<StatusWriter>(*region_, options, paths().describe(), [this] { return paths().stats(); });
      proxy_ = std::make_unique<Proxy>(*region_, fabric_.peers, *health_, *beacon_, options, log_, first_sequence,
                                       *origin_.rota);
      if (calls_block_ && view_.proxied) view_.inline_progress = proxy_.get();
    });
    const Costs costs = has_choices ? measure(bootstrap, scratch) : kCostsOfCopying;
    bootstrap.run_on_all([&] {
      planner_ = Planner{options, fabric_.shape, costs, std::ranges::any_of(marks, std::identity{})};
      if (has_choices) forget_calibration();
    });
  } catch (const std::exception& error) {
    health_->abort(error.what());  // or the proxy would wait to deliver a farewell to ranks that have gone
    throw;
  }
}

Group::~Group() {
  if (proxy_->serves_users()) close_together();
  runtime_->quiesce();
}

/// Nobody can tell when users' kernels have finished with this rank's windows, or with its proxy as a relay.
void Group::close_together() noexcept {
  // The others may be waiting for a signal that will now never come.
  if (std::uncaught_exceptions() != 0) return abort();
  runtime_->quiesce();  // or this would overtake replays
  try {
    // A thread that is not here yet may wait for the whole GPU, and so for the kernel that would wait for it.
    if (has_gpu_threads_) flush_all();
    gather(Collective::close, {});
    flush_all();
    gather(Collective::close, {});  // the flush may still need this rank as a relay
  } catch (const std::exception& error) {
    fail_with(error.what());
  }
}

void Group::fill_view() {
  view_.states = runtime_->states();
  view_.outbound = runtime_->expose(region_->outbound());
  view_.inbound[rank()] = runtime_->expose(region_->inbound());
  const std::vector<int>& order = fabric_.shape.order;
  std::ranges::copy(order, view_.ring);
  view_.position = static_cast<int>(std::ranges::find(order, rank()) - order.begin());
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank()) continue;
    const std::span mapped = fabric_.peers[peer].mapped;
    (mapped.empty() ? view_.proxied : view_.mapped) |= only(peer);
    if (!mapped.empty()) view_.inbound[peer] = runtime_->expose(mapped);
  }
  std::ranges::copy(view_.inbound, view_.buffers);
}

void Group::fill_wiring() {
  device_comm_.outbound = view_.outbound, device_comm_.proxied = view_.proxied;
  std::ranges::copy(view_.inbound, device_comm_.inbound);
  std::ranges::copy(view_.buffers, device_comm_.buffers);
  device_comm_.state = reinterpret_cast<DeviceState*>(runtime_->allocate(sizeof(DeviceState)));
  device_comm_.inbound_bytes = static_cast<std::uint32_t>(region_->inbound().size());
  for (int peer = 0; peer < size(); ++peer)
    device_comm_.connections[peer] = static_cast<std::uint8_t>(fabric_.peers[peer].connections().size());
}

void Group::make_copy_queues(std::size_t threshold) {
  if (threshold == 0 || threshold > device_comm_.inbound_bytes) return;
  if (2 * size() > kMaxRanks)  // a line has no room for their cells
    return log_.warn("copy_threshold is ignored: copy engines serve up to {} ranks", kMaxRanks / 2);
  device_comm_.copied = view_.mapped, device_comm_.copy_threshold = static_cast<std::uint32_t>(threshold);
  for (const int peer : Ranks{view_.mapped})
    fabric_.peers[peer].copy_queue =
        &copy_queues_.emplace_back(runtime_->make_copy_engine(), device_comm_, rank(), peer);
}

Costs Group::measure(Bootstrap& bootstrap, std::byte* scratch) {
  const Costs costs = measure_costs(bootstrap, [&](Chunking chunking, int times) {
    const std::uint64_t bytes = std::uint64_t{chunking.chunk_bytes} * chunking.contexts;
    const Header header = Signature{.dtype = DType::f32, .width = bytes / sizeof(float)}.encode();
    const Time start = Clock::now();
    try {
      runtime_->run(table_index(Kernel::one_shot, DType::f32, Op::sum), view_,
                    {scratch, scratch, bytes, bytes, header, chunking, Op::sum}, times);
      if (view_.inline_progress) proxy_->finish_driving();
    } catch (const std::exception& error) {
      health_->abort(fmt::format("rank {} failed: {}", rank(), error.what()));  // the others' kernels are waiting
    }
    check();
    return Clock::now() - start;
  });
  const auto rate = [](std::uint64_t picoseconds) { return 1e3 / static_cast<double>(picoseconds); };
  log_.info("an exchange takes {:.1f} us and a further chunk {:.2f}; one block moves {:.3g} GB/s and all {:.3g}",
            static_cast<double>(costs.latency) / 1e6, static_cast<double>(costs.put) / 1e6,
            rate(costs.single_context_byte), rate(costs.byte));
  return costs;
}

/// Users count calls and traffic from their own first call.
void Group::forget_calibration() {
  runtime_->clear({reinterpret_cast<std::byte*>(view_.states) + offsetof(ContextState, calls), sizeof(std::uint64_t)});
  release(region_->outbound_head().reports[0].call, 0);
  for (Peer& peer : fabric_.peers) {
    for (const Path& path : peer.paths) path.traffic->restart();
    for (Traffic& relayed : peer.relayed) relayed.restart();
  }
}

std::size_t Group::plan(const Signature& signature, Call& call) const {
  const Plan plan = planner_.plan(signature.collective, signature.dtype, call.bytes, call.row_bytes);
  call.chunking = plan.chunking;
  call.header = with_refusals(call.header, refused_collectives_ * kRefusedBefore);
  return table_index(plan.kernel, signature.dtype, signature.op);
}

void Group::run(const Signature& signature, const void* in, void* out, Stream stream) {
  collective([&] {
    Call call = checked_call(signature, in, out, rank(), size());
    launch(plan(signature, call), call, stream);
  });
}

void Group::refuse_collective() noexcept {
  if (has_stopped()) return;
  ++refused_collectives_;
  count_refusals(&view_.states->refusals, 1);
}

void Group::refuse_transfer(int peer, bool incoming, std::size_t times) noexcept {
  if (peer < 0 || peer >= size() || times == 0 || has_stopped()) return;
  refused_transfers_[queue_of(peer, incoming)] += times;
  count_refusals(&transfer_refusals_[queue_of(peer, incoming)], times);
}

TransferCall Group::empty_transfer() const {
  TransferCall call{{}, slices_moved_, transfer_refusals_, 0, kUsersChannels, {}, {}};
  std::ranges::copy(refused_transfers_, call.refused_before);
  return call;
}

void Group::count_refusals(std::uint64_t* counter, std::size_t times) noexcept {
  try {
    CountCall call{{}, counter, times};
    call.chunking = {1, kLineBytes};
    runtime_->post(table_index(Kernel::count), view_, call);
  } catch (const std::exception& error) {
    fail_with(error.what());
  }
}

void Group::start(std::size_t kernel, const Call& call, Stream stream, LaunchFn user_kernel) {
  try {
    runtime_->launch(kernel, view_, call, stream, user_kernel);
  } catch (const LaunchFailure& failure) {
    fail_with(fmt::format("rank {} failed: {}", rank(), failure.what()));
    check();
    throw;
  }
  if (view_.inline_progress) proxy_->finish_driving();
}

std::span<const std::byte> Group::gather(Collective purpose, std::span<const std::byte> own) {
  check();
  const std::span all = std::span{region_->outbound_head().gathered}.first(own.size() * size());
  std::ranges::copy(own, all.subspan(own.size() * rank()).begin());
  std::byte* const out = view_.outbound + offsetof(OutboundHead, gathered);
  const Signature signature{.collective = purpose, .width = own.size()};
  Call call = checked_call(signature, out + own.size() * rank(), out, rank(), size());
  const std::size_t kernel = plan(signature, call);
  runtime_->run(kernel, view_, call, 1);
  check();
  return all;
}

void Group::flush_all() {
  const std::uint64_t number = proxy_->flush_all();
  const Time start = Clock::now();
  for (bool warned = false;; std::this_thread::sleep_for(50us)) {
    RankSet absent = 0;
    for (int peer = 0; peer < size(); ++peer)
      for (int index = 0; std::cmp_less(index, device_comm_.connections[peer]); ++index)
        if (acquire(region_->inbound_head().flushes[index].from[peer]) < number) absent |= only(peer);
    if (!absent) return;
    if (Clock::now() >= deadline_after(proxy_->timeout(), start))
      fail_with(fmt::format("rank {} timed out after {} s waiting for a signal from {}. TUTTI_TIMEOUT sets the limit",
                            rank(), proxy_->timeout().count(), name_ranks(absent)));
    check();
    if (Clock::now() - start >= kLateAfter && !std::exchange(warned, true))
      log_.warn("still waiting for a signal from {} after {} s", name_ranks(absent), kLateAfter.count());
  }
}

void Group::set_timeout(Seconds timeout) {
  require_timeout(timeout);
  proxy_->set_timeout(timeout);
}

}  // namespace tutti::detail
