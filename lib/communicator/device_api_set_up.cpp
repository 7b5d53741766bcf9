// The device API's memory and protocol, which cost nothing until the first contexts or window.

#include "lib/base/ranks.hpp"
#include "lib/communicator/device_api.hpp"
#include "lib/communicator/device_buffers.hpp"
#include "lib/communicator/group.hpp"

namespace tutti::detail {

DeviceApi::DeviceApi(Group& group)
    : group_(group), windows_((group.options().window_bytes + kLineBytes - 1) / kLineBytes) {}

void DeviceApi::set_local_teams(const Topology& topology) {
  for (int rank = 0; rank < group_.size(); ++rank)
    local_[rank] = ranks_below(group_.size()) & ~topology.nodes[rank].remote;
}

void DeviceApi::set_up(Bootstrap& bootstrap) {
  Network& network = *group_.network_;
  Attachment& attachment = *group_.attachment_;
  std::shared_ptr<RmaRegion>& region = group_.rma_region_;
  bootstrap.run_on_all([&] {
    region = std::make_shared<RmaRegion>(group_.size(), group_.options().window_bytes);
    group_.runtime().expect_users_kernels(attachment.identity().id);
  });
  const RegisteredMemory& memory = share_region(bootstrap, network, attachment, attachment.identity().id + 1, region);
  bootstrap.run_on_all([&] { fill_comm(); });
  // Only if the group has one, so that what stood in its way is not reported again.
  if (!group_.device_buffers_.empty())
    if (auto buffer = make_device_buffers(bootstrap, group_, region->inbound().size(), comm_.buffers, group_.log_))
      group_.keep(std::move(buffer)), has_device_buffer_ = true;
  bootstrap.run_on_all([&] {
    make_copy_queues();
    if (group_.host_progress_) group_.host_progress_->turn_off();
    network.locked([&](const Proxy&) {
      auto protocol =
          std::make_unique<RmaProtocol>(*region, memory, group_.health(), group_.rank(), group_.size(), make_routes());
      RmaProtocol* const added = protocol.get();
      attachment.add(std::move(protocol)), attachment.lend(Attachment::Loan::windows);
      protocol_ = added;
    });
  });
}

void DeviceApi::fill_comm() {
  Runtime& runtime = group_.runtime();
  const RmaRegion& region = *group_.rma_region_;
  const GroupView& view = group_.view();
  comm_.head = reinterpret_cast<OutboundHead*>(view.outbound), comm_.proxied = view.proxied;
  comm_.outbound = runtime.expose(region.outbound(), group_.rma_region_);
  comm_.inbound[view.rank] = runtime.expose(region.inbound(), group_.rma_region_);
  for (const int peer : Ranks{view.mapped})
    comm_.inbound[peer] = runtime.expose(region.mapped(peer), group_.rma_region_);
  std::ranges::copy(comm_.inbound, comm_.buffers);
  comm_.state = reinterpret_cast<DeviceState*>(runtime.allocate(sizeof(DeviceState)));
  comm_.inbound_bytes = static_cast<std::uint32_t>(region.inbound().size());
  for (int peer = 0; peer < view.size; ++peer)
    comm_.paths[peer] = static_cast<std::uint8_t>(peer == view.rank ? 1 : group_.attachment_->count_paths(peer));
}

void DeviceApi::make_copy_queues() {
  const std::size_t threshold = group_.options().copy_threshold;
  if (threshold == 0 || threshold > comm_.inbound_bytes || !group_.view().mapped) return;
  if (2 * group_.size() > kMaxRanks)  // a line has no room for their cells
    return group_.log_.warn("copy_threshold is ignored: copy engines serve up to {} ranks", kMaxRanks / 2);
  comm_.copy_threshold = static_cast<std::uint32_t>(threshold);
  if (group_.options().device.platform == Device::Platform::hip || !group_.options().thunk.empty())
    return make_sdma_queues();
  comm_.copied = group_.view().mapped;
  for (const int peer : Ranks{comm_.copied})
    copy_queues_.emplace_back(group_.runtime().make_copy_engine(), comm_, group_.rank(), peer);
}

std::vector<RmaProtocol::Route> DeviceApi::make_routes() {
  Attachment& attachment = *group_.attachment_;
  std::vector<RmaProtocol::Route> routes;
  auto copy_queue = copy_queues_.begin();
  for (const int peer : Ranks{peers_of(group_.rank(), group_.size())}) {
    for (int path = 0; std::cmp_less(path, comm_.paths[peer]); ++path) {
      RmaProtocol::Route& route = routes.emplace_back(RmaProtocol::Route{peer, path});
      if (contains(comm_.proxied, peer)) route.flow = &attachment.make_flow(peer, path);
      if (sdma_queues_.contains(peer))
        route.sdma = &sdma_queues_.at(peer);
      else if (contains(comm_.copied, peer))
        route.copy_queue = &*copy_queue++, route.copied = (*attachment.traffic())[peer].by_path.data();
    }
  }
  return routes;
}

/// Collective: returns when every rank's commands so far are done, and it has signalled on each path to this one.
void DeviceApi::flush_all() {
  const std::uint64_t number = group_.network_->locked([&](const Proxy&) { return protocol_->flush_all(); });
  const Time start = Clock::now();
  bool has_warned = false;
  const auto is_flushed = [&](const Proxy&, Time now) {
    RankSet late = protocol_->unflushed();  // a command raises its counter here when it is done
    for (const int peer : Ranks{peers_of(group_.rank(), group_.size())})
      for (int path = 0; std::cmp_less(path, comm_.paths[peer]); ++path)
        if (acquire(group_.rma_region_->inbound_head().flushes[path].from[peer]) < number) late |= only(peer);
    if (const Seconds timeout = group_.health().timeout; late && now >= deadline_after(timeout, start))
      group_.health().fail(
          fmt::format("rank {} timed out after {} s waiting for a signal from {}. TUTTI_TIMEOUT sets the limit",
                      group_.rank(), timeout.count(), name_ranks(late)));
    if (late && now - start >= kLateAfter && !std::exchange(has_warned, true))
      group_.log_.warn("still waiting for a signal from {} after {} s", name_ranks(late), kLateAfter.count());
    return late == 0;
  };
  group_.network_->await(is_flushed, [&] { group_.check(); });
}

}  // namespace tutti::detail
