// How a group begins: from options alone, or among the ranks of another.

#include <algorithm>
#include <cstring>

#include "lib/base/cancel_scope.hpp"
#include "lib/base/ranks.hpp"
#include "lib/base/standard_streams.hpp"
#include "lib/bootstrap/agreement.hpp"
#include "lib/communicator/device_api.hpp"
#include "lib/communicator/device_buffers.hpp"
#include "lib/communicator/group.hpp"
#include "lib/communicator/watchdog.hpp"
#include "lib/network/meeting.hpp"
#include "lib/options/transports.hpp"

namespace tutti::detail {
namespace {

/// It is for set-up alone, and takes the place of the address.
Options without_allgather(Options options) {
  if (options.allgather) options.address.clear();
  options.allgather = {};
  return options;
}

Topology topology_of(const Network& network, const Attachment& attachment) {
  std::vector<int> nodes(attachment.identity().nodes.size());
  std::ranges::transform(attachment.identity().nodes, nodes.begin(), &NodeId::index);
  return network.topology().among(nodes);
}

/// 0 if no rank is on one.
int fewest_on_a_gpu(std::vector<int> resident_blocks) {
  std::erase(resident_blocks, 0);
  return resident_blocks.empty() ? 0 : std::ranges::min(resident_blocks);
}

/// How a group's streams run among its members.
struct Routing {
  Routing(const Network& network, const Attachment& attachment, const Options& options, bool has_gpus)
      : topology(topology_of(network, attachment)),
        routes(topology.nodes, topology.cabling.paths),
        packing(packing_for(options, std::ranges::any_of(topology.nodes, &Node::remote))),
        layout(topology.nodes, routes,
               {multicast_tiles(options, has_gpus, routes.summary().most_relayed), may_use_ring(options),
                !has_gpus && may_use_stages(options), packing != Packing::off}) {}

  Topology topology;
  Routes routes;
  Packing packing;
  StreamLayout layout;
};

}  // namespace

Group::Group(const Options& options)
    : options_(without_allgather(options)),
      calls_block_(options.device.platform == Device::Platform::host),
      abort_cause_(fmt::format("rank {} aborted the communicator", options.rank)),
      log_(Log{options.rank, options.log, options.logger}.queued()),
      health_(std::make_shared<Health>(options.on_failure)),
      device_api_(std::make_unique<DeviceApi>(*this)) {
  view_.rank = options.rank, view_.size = options.size;
  health_->timeout = options.timeout;
  reserve_standard_streams();  // from the drivers
}

Group::Shared Group::create(const Options& options, std::uint64_t first_position) {
  Shared group = allocate(options);
  std::vector networks = Network::all_in_use();
  Options for_set_up = options;
  for_set_up.timeout = group->time_limit();
  Bootstrap bootstrap{for_set_up, Log{options.rank, options.log, options.logger}};
  group->set_up(bootstrap, std::move(networks), std::move(for_set_up), first_position);
  return group;
}

Group::Shared Group::split(int color, int key, const Adjust& adjust) {
  struct SplitKey {
    int color, key;
  };
  std::array<SplitKey, kMaxRanks> keys{};
  const std::span gathered = gather(Collective::split, bytes_of(SplitKey{color, key}));
  std::memcpy(keys.data(), gathered.data(), gathered.size());
  if (color < 0) return nullptr;
  std::vector<int> members;
  for (int each = 0; each < size(); ++each)
    if (keys[each].color == color) members.push_back(each);
  std::ranges::stable_sort(members, {}, [&](int each) { return keys[each].key; });
  return make_subgroup(members, adjust, [this] { check(); });
}

Group::Shared Group::make_subgroup(std::span<const int> members, const Adjust& adjust, std::function<void()> check) {
  Options options = options_;
  options.rank = static_cast<int>(std::ranges::find(members, rank()) - members.begin());
  options.size = static_cast<int>(members.size());
  options.timeout = health_->timeout;
  if (adjust) adjust(options);
  // Only a subgroup that asks for other settings builds a network, which the parent's maps do not describe.
  if (!network_ || !serves_network(network_->options(), options)) {
    if (rdma_ban(options).empty()) lift_rdma_ban(options);  // the maps may be what overrode it
    options.peer_hca_map = options.peer_hca_maps = {};
  }
  Shared group = allocate(options);
  options.timeout = group->time_limit();
  meet(members, options, std::move(check),
       [&](Bootstrap& bootstrap) { group->set_up(bootstrap, {network_}, options, 0); });
  return group;
}

void Group::meet(std::span<const int> members, const Options& options, std::function<void()> check,
                 const std::function<void(Bootstrap&)>& steps) {
  if (!network_) fail("{}", health_->cause());
  std::vector<NodeId> nodes;
  std::uint64_t id = mix(attachment_->identity().id, meetings_[{members.begin(), members.end()}]++);
  for (const int member : members) nodes.push_back(attachment_->identity().nodes[member]), id = mix(id, member);
  Meeting meeting{network_, id, std::move(nodes), options.rank, options.timeout, log_, std::move(check)};
  try {
    Bootstrap bootstrap{options,
                        [&](const void* in, void* out, std::size_t bytes) { meeting.allgather(in, out, bytes); }};
    steps(bootstrap);
  } catch (const std::exception& error) {
    meeting.give_up(error.what());
    throw;
  }
}

void Group::set_up(Bootstrap& bootstrap, std::vector<Network::Use> networks, Options options,
                   std::uint64_t first_position) try {
  const Log log{options.rank, options.log, options.logger};
  health_->timeout = options.timeout;
  require_agreement(bootstrap, options);
  const int resident_blocks = fewest_on_a_gpu(bootstrap.run_on_all([&] {
    runtime_ = make_runtime(options.device, first_position);
    if (options.graph_mixing) runtime_->order_replays();
    message_positions_ =
        reinterpret_cast<std::uint64_t*>(runtime_->allocate(sizeof(std::uint64_t) * (kChannels + 1) * kQueues));
    transfer_refusals_ = message_positions_ + kChannels * kQueues;
    return runtime_->resident_blocks();
  }));
  const std::stop_callback free_calibration{CancelScope::token(), [this] { abort(); }};

  Joined joined = join_network(bootstrap, std::move(networks), options, log);
  network_ = std::move(joined.network);
  std::unique_ptr<const Routing> routing;
  bootstrap.run_on_all([&] {
    attachment_ =
        network_->locked([&](Proxy& proxy) { return proxy.attach(std::move(joined.identity), health_, log_); });
    routing = std::make_unique<Routing>(*network_, *attachment_, options, resident_blocks != 0);
    const bool has_mapped_peers = routing->topology.nodes[rank()].remote != peers_of(rank(), size());
    region_ = std::make_shared<GroupRegion>(routing->layout.outbound_bytes(rank()), routing->layout.inbound_bytes(),
                                            has_mapped_peers);
    health_->set_abort_word(region_->outbound_head().abort);
  });
  const RegisteredMemory& memory =
      share_region(bootstrap, *network_, *attachment_, attachment_->identity().id, region_);

  InboundParts parts{};
  bootstrap.run_on_all([&] {
    const auto& [topology, routes, packing, layout] = *routing;
    parts = fill_view(topology, routes.summary());
    start_protocols(memory, {topology, routes, layout, options_, first_position});
    for (const PathInfo& path : paths_.describe()) log.info("rank {}: {}", path.peer, path.text);
  });
  InboundParts buffers = parts;
  if (!view_.proxied)
    if (auto buffer = make_device_buffers(bootstrap, *this, region_->inbound().size(), buffers, log))
      keep(std::move(buffer));
  message_peers_ = locate_rings(view_, routing->layout, parts, buffers);

  if (const std::uint32_t stage = routing->layout.stage())
    for (int each = 0; each < size(); ++each) stages_[each] = reinterpret_cast<Stage*>(parts[each] + stage);

  make_planner(bootstrap, routing->routes.summary(), routing->packing, resident_blocks, log);
  bootstrap.run_on_all([&] {
    forget_calibration();
    health_->timeout = options_.timeout;
    enlist();
  });
} catch (const std::exception& error) {
  health_->abort(error.what());  // or closing would wait to deliver to ranks that have gone
  throw;
}

void Group::keep(std::unique_ptr<IpcBuffer> buffer) {
  if (buffer->is_shared_between_processes())
    network_->locked([&](const Proxy&) { attachment_->lend(Attachment::Loan::device_buffer); });
  device_buffers_.push_back(std::move(buffer));
}

InboundParts Group::fill_view(const Topology& topology, const RouteSummary& summary) {
  view_.state = runtime_->state();
  const auto doorbells =
      std::make_shared<Mapping>(network_->locked([](const Proxy& proxy) { return proxy.doorbells().map_page(); }));
  view_.doorbell = reinterpret_cast<std::uint64_t*>(runtime_->expose(doorbells->bytes(), doorbells) +
                                                    attachment_->doorbell_offset());
  view_.outbound = runtime_->expose(region_->outbound(), region_);
  view_.proxied = topology.nodes[rank()].remote, view_.mapped = peers_of(rank(), size()) & ~view_.proxied;
  std::ranges::copy(summary.order, view_.ring);
  view_.position = static_cast<int>(std::ranges::find(summary.order, rank()) - summary.order.begin());
  device_api_->set_local_teams(topology);

  InboundParts parts{};
  parts[rank()] = runtime_->expose(region_->inbound(), region_);
  for (const int peer : Ranks{view_.mapped}) parts[peer] = runtime_->expose(region_->mapped(peer), region_);
  if (const std::size_t bytes = runtime_->pageable_bytes())
    log_.warn(
        "{} KiB that this GPU polls could not be locked in memory, so calls may stall when the system pages. Run "
        "`ulimit -l unlimited` (Docker: --ulimit memlock=-1)",
        bytes >> 10);
  return parts;
}

void Group::start_protocols(const RegisteredMemory& memory, const TileProtocol::Plan& plan) {
  std::ranges::fill(region_->outbound_head().started.ends, plan.first_position);
  paths_ = PathTable{*attachment_, plan.topology, plan.routes};
  auto watchdog = std::make_unique<Watchdog>(*region_, *attachment_, plan.layout,
                                             std::make_unique<StatusWriter>(*region_, options_, paths_));
  network_->locked([&](const Proxy&) {
    attachment_->set_monitor(std::move(watchdog));
    if (view_.proxied) attachment_->add(std::make_unique<TileProtocol>(*region_, memory, *attachment_, plan));
  });
  if (calls_block_ && view_.proxied)
    view_.inline_progress = &host_progress_.emplace(*network_, attachment_, plan.routes.summary().relayed_streams != 0);
}

/// Users count calls and traffic from their own first call.
void Group::forget_calibration() {
  OutboundHead& head = region_->outbound_head();
  release(head.set_up_calls, acquire(head.started.call));
  network_->await([&, deadline = deadline_after(kLateAfter)](const Proxy&, Time now) {
    return health_->failed() || !attachment_->is_backed_up() || now >= deadline;
  });
  network_->locked([&](const Proxy&) { paths_.restart(); });
}

}  // namespace tutti::detail
