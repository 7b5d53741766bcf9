#include "lib/communicator/group.hpp"

#include <algorithm>

#include "lib/communicator/arguments.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {

Runtime& Group::runtime() const {
  if (!runtime_) throw Error(std::string{health_->cause()});
  return *runtime_;
}

std::size_t Group::plan(const Signature& signature, Call& call) const {
  const Plan plan = planner_.plan(signature.collective, signature.dtype, call.bytes, call.row_bytes);
  call.chunking = plan.chunking;
  call.header = with_refusals(call.header, refused_collectives_ * kRefusedBefore);
  return table_index(plan.kernel, signature.dtype, signature.op, plan.format);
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
  count_refusals(&view_.state->refusals, 1);
}

void Group::refuse_transfer(int peer, bool incoming, std::size_t times) noexcept {
  if (peer < 0 || peer >= size() || times == 0 || has_stopped()) return;
  refused_transfers_[queue_of(peer, incoming)] += times;
  count_refusals(&transfer_refusals_[queue_of(peer, incoming)], times);
}

TransferCall Group::empty_transfer() const {
  TransferCall call{{}, {}, message_positions_, transfer_refusals_, {}, {}};
  std::ranges::copy(message_peers_, call.peers);
  std::ranges::copy(refused_transfers_, call.refused_before);
  return call;
}

void Group::count_refusals(std::uint64_t* counter, std::size_t times) noexcept {
  try {
    runtime_->post(table_index(Kernel::count), view_, CountCall{{}, counter, times});
  } catch (const std::exception& error) {
    health_->fail(error.what());
  }
}

void Group::start(std::size_t kernel, const Call& call, Stream stream, LaunchFn user_kernel) {
  try {
    if (kernel_at(kernel) == Kernel::staged) {
      runtime().launch(kernel, view_, StagedCall{call, Signature::decode(call.header).dtype, stages_.data()}, stream,
                       {});
    } else {
      runtime().launch(kernel, view_, call, stream, user_kernel);
    }
  } catch (const LaunchFailure& failure) {
    health_->fail(fmt::format("rank {} failed: {}", rank(), failure.what()));
    check();
    throw;
  }
  if (host_progress_) host_progress_->finish_call();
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
  if (host_progress_) host_progress_->finish_call();
  check();
  return all;
}

void Group::set_timeout(Seconds timeout) {
  require_timeout(timeout);
  health_->timeout = timeout;
}

}  // namespace tutti::detail
