// An attachment at work. closing.cpp has its end.

#include "lib/network/attachment.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

/// Longer than any gap within a forward pass.
constexpr auto kStayActive = 100ms;

}  // namespace

Attachment::Attachment(Identity identity, std::shared_ptr<Health> health, Log log, const Services& services)
    : identity_(std::move(identity)), health_(std::move(health)), log_(std::move(log)), services_(services) {}

RegisteredMemory& Attachment::add(std::unique_ptr<RegisteredMemory> memory) {
  RegisteredMemory& added = *memories_.emplace_back(std::move(memory));
  services_.memories.add(added);
  return added;
}

Flow& Attachment::make_flow(int peer, int path) {
  auto flow = std::make_unique<Flow>(services_.failover.path(node_of(peer), path), (*traffic_)[peer]);
  if (contains(shut_, peer)) flow->shut();
  return *flows_.emplace_back(peer, std::move(flow)).second;
}

RankSet Attachment::peers() const { return peers_of(rank(), size()); }

RankSet Attachment::nodes_of(RankSet ranks) const {
  RankSet nodes = 0;
  for (const int each : Ranks{ranks}) nodes |= only(node_of(each));
  return nodes;
}

RankSet Attachment::ranks_of(RankSet nodes) const {
  RankSet ranks = 0;
  for (int each = 0; nodes != 0 && each < size(); ++each) ranks |= contains(nodes, node_of(each)) ? only(each) : 0;
  return ranks;
}

bool Attachment::wake(Time now) {
  const bool is_waiting = monitor_ && (health_->failed() ? health_->must_exit() : monitor_->is_waiting());
  // Users' kernels ring no doorbell, and read the clock that the monitor writes.
  if (services_.doorbell.has_rung() || is_waiting || serves_windows() ||
      (is_active_ && !health_->failed() && is_backed_up()))
    active_until_ = now + kStayActive;
  return is_active_ = now < std::max(active_until_, hot_until);
}

bool Attachment::poll() try {
  if (health_->failed()) return false;
  bool busy = false;
  for (const auto& protocol : protocols_) busy |= protocol->poll();
  return busy;
} catch (const Error& error) {
  return health_->fail(fmt::format("the proxy of rank {} failed: {}", rank(), error.what())), false;
}

void Attachment::avoid_cuts() {
  if (health_->failed()) return;
  Graph cut{};
  for (int each = 0; each < size(); ++each) cut[each] = ranks_of(services_.states.cut()[node_of(each)]);
  for (const auto& protocol : protocols_) protocol->avoid(cut);
}

bool Attachment::is_backed_up() const {
  return std::ranges::any_of(protocols_, &Protocol::holds_puts) ||
         std::ranges::any_of(flows_, [](const auto& flow) { return flow.second->is_backed_up(); });
}

void Attachment::watch(Time now) {
  if (!monitor_) return;
  if (poll()) active_until_ = now + kStayActive;
  if (!health_->failed() && phase_ != Phase::closed)
    if (const std::optional cause = monitor_->inspect(now)) health_->fail(*cause);
  monitor_->show(now);
}

void Attachment::probe_relays(RankSet late, bool is_collective, Time now) const {
  const RankSet members = is_collective ? nodes_of(peers()) : 0;
  for (const int peer : Ranks{late}) services_.membership.ping_relays_to(node_of(peer), members, now);
}

std::string Attachment::blame(RankSet late, bool is_collective, Time now) const {
  const RankSet members = is_collective ? nodes_of(peers()) : 0;
  RankSet relays = 0;
  for (const int peer : Ranks{late}) {
    const RankSet frozen = services_.membership.frozen_relays_to(node_of(peer), members, now);
    if (frozen) relays |= frozen, late &= ~only(peer);
  }
  late |= ranks_of(relays);
  const RankSet outsiders = relays & ~nodes_of(late);
  if (!outsiders) return name_ranks(late);
  return fmt::format("{}a relay that does not answer ({} of the first communicator)",
                     late ? name_ranks(late) + " and " : "", name_ranks(outsiders));
}

}  // namespace tutti::detail
