#include "lib/network/slot_protocol.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/error.hpp"
#include "tutti/detail/platform/host.hpp"
#include "tutti/detail/protocol/queue.hpp"

namespace tutti::detail {
namespace {

/// In a slot's first line, on a CPU cache line that kernels do not write.
constexpr std::size_t kSizesPlace = 64;
static_assert(sizeof(Header) <= kSizesPlace && kSizesPlace + sizeof(PayloadSizes) <= kLineBytes);

std::uint32_t bytes_for(const PayloadSizes& sizes, int rank) { return sizes.lines[rank] * kLineBytes; }

/// The payload that goes into a subtree.
std::uint32_t bytes_for(const PayloadSizes& sizes, const Subtree& subtree) {
  if (sizes.shared) return bytes_for(sizes, subtree.ranks.front());
  std::uint32_t bytes = 0;
  for (const int rank : subtree.ranks) bytes += bytes_for(sizes, rank);
  return bytes;
}

/// Gathers extents of the region into one slot of a peer, with as few puts as their places allow.
template <class Post>
class PutBuilder {
 public:
  PutBuilder(Put header_line, Post post) : put_(header_line), post_(post) {}

  void add(std::span<const std::byte> data) {
    if (data.empty()) return;
    if (data.data() == put_.data.data() + put_.data.size()) {
      put_.data = {put_.data.data(), put_.data.size() + data.size()};
    } else {
      post_(put_);
      put_ = {put_.memory, data, put_.target + static_cast<std::uint32_t>(put_.data.size())};
    }
  }
  void signal(std::uint32_t cell, std::uint64_t value) { post_({put_.memory, put_.data, put_.target, cell, value}); }

 private:
  Put put_;
  Post post_;
};

}  // namespace

SlotProtocol::SlotProtocol(const GroupRegion& region, const RegisteredMemory& memory, int rank, Subtrees subtrees,
                           Scheduler scheduler, GroupTraffic& traffic, std::uint64_t first_sequence)
    : region_(region),
      memory_(memory),
      rank_(rank),
      subtrees_(std::move(subtrees)),
      scheduler_(std::move(scheduler)),
      traffic_(traffic) {
  taken_.fill(first_sequence);
  for (int context = 0; context < kContexts; ++context)
    for (int source = 0; source < size(); ++source)
      if (source != rank && !subtrees_[source][context].empty())
        relay_flows_.push_back({source, context, first_sequence});
}

/// Every call takes part in the first context.
void SlotProtocol::add_doorbells(Doorbells& doorbells) const {
  for (SlotCommand& command : region_.outbound_head().queues[0]) doorbells.add(command.sequence);
  for (int source = 0; source < size() && !relay_flows_.empty(); ++source)
    doorbells.add(region_.inbound_head().stripes[0].from[source]);
}

bool SlotProtocol::poll() {
  bool busy = false;
  for (int context = 0; context < kContexts; ++context)
    if (const SlotCommand* command = queued_command<Host>(region_.outbound_head(), context, taken_[context] + 1))
      send(context, *command, ++taken_[context]), busy = true;
  busy |= scheduler_.advance();
  return relay_arrivals() || busy;
}

void SlotProtocol::send(int context, const SlotCommand& command, std::uint64_t sequence) {
  const PayloadSizes sizes = command.sizes;
  const std::uint64_t call_bytes = command.call_bytes;
  const auto slot_for = [&](int peer) {
    return region_.outbound().subspan(slot_offset(context, sequence, sizes.shared ? rank_ : peer, size()), kSlotBytes);
  };
  // All before the first put, since subtrees may share a slot that a NIC would by then be reading.
  for (const Subtree& subtree : subtrees_[rank_][context]) {
    if (bytes_for(sizes, subtree) > kPayloadBytes) fail("context {} gave a command that overflows a slot", context);
    if (subtree.ranks.size() > 1) std::memcpy(&slot_for(subtree.ranks[0])[kSizesPlace], &sizes, sizeof sizes);
  }
  for (const Subtree& subtree : subtrees_[rank_][context]) {
    const std::span ranks = subtree.ranks;
    PutBuilder builder{{&memory_, slot_for(ranks[0]).first(kLineBytes), slot_offset(context, sequence, rank_, size())},
                       [&](const Put& put) { scheduler_.submit(subtree.hop, put, call_bytes); }};
    for (const int peer : ranks.first(sizes.shared ? 1 : ranks.size()))
      builder.add(slot_for(peer).subspan(kLineBytes, bytes_for(sizes, peer)));
    for (const int peer : ranks.subspan(1)) traffic_[peer].relayed[context].count(kLineBytes + bytes_for(sizes, peer));
    builder.signal(signal_cell(context, rank_), sequence);
  }
}

bool SlotProtocol::relay_arrivals() {
  bool busy = false;
  for (RelayFlow& flow : relay_flows_) {
    const std::uint64_t arrived = acquire(region_.inbound_head().stripes[flow.context].from[flow.source]);
    if (arrived - flow.relayed > 2)
      fail("rank {} signalled {} after {} on context {}", flow.source, arrived, flow.relayed, flow.context);
    for (; flow.relayed != arrived; busy = true) ++flow.relayed, relay(flow);
  }
  return busy;
}

void SlotProtocol::relay(const RelayFlow& flow) {
  const std::uint32_t place = slot_offset(flow.context, flow.relayed, flow.source, size());
  const std::span<const std::byte> slot = region_.inbound().subspan(place, kSlotBytes);
  PayloadSizes sizes;
  std::memcpy(&sizes, &slot[kSizesPlace], sizeof sizes);
  std::uint32_t start = kLineBytes + (sizes.shared ? 0 : bytes_for(sizes, rank_));
  for (const Subtree& subtree : subtrees_[flow.source][flow.context]) {
    const std::uint32_t bytes = bytes_for(sizes, subtree);
    if (start + bytes > kSlotBytes) fail("rank {} sent more to relay than a slot holds", flow.source);
    // Past the scheduler: what others wait for must not wait for this rank's waves.
    PutBuilder builder{{&memory_, slot.first(kLineBytes), place}, [&](const Put& put) { subtree.hop.flow->push(put); }};
    builder.add(slot.subspan(start, bytes));
    builder.signal(signal_cell(flow.context, flow.source), flow.relayed);
    start += sizes.shared ? 0 : bytes;
  }
}

RankSet SlotProtocol::undelivered() const {
  RankSet peers = 0;
  for (int context = 0; context < kContexts; ++context) {
    const bool has_more = holds_puts() || queued_command<Host>(region_.outbound_head(), context, taken_[context] + 1);
    for (const auto& of_source : subtrees_)
      for (const Subtree& subtree : of_source[context])
        peers |= has_more || !subtree.hop.flow->has_delivered() ? only(subtree.ranks[0]) : 0;
  }
  return peers;
}

}  // namespace tutti::detail
