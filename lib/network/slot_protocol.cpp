#include "lib/network/slot_protocol.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

/// In a slot's first line, on a CPU cache line that kernels do not write.
constexpr std::size_t kSizesPlace = 64;
static_assert(sizeof(Header) <= kSizesPlace && kSizesPlace + sizeof(PayloadSizes) <= kLineBytes);

std::uint32_t bytes_for(const PayloadSizes& sizes, int rank) { return sizes.lines[rank] * kLineBytes; }

/// The payload that crosses a branch.
std::uint32_t bytes_for(const PayloadSizes& sizes, const Subtree& branch) {
  if (sizes.shared) return bytes_for(sizes, branch.ranks.front());
  std::uint32_t bytes = 0;
  for (const int rank : branch.ranks) bytes += bytes_for(sizes, rank);
  return bytes;
}

/// Gathers extents of the region into one slot of a peer, with as few puts as their places allow.
template <class Post>
class Parcel {
 public:
  Parcel(std::span<const std::byte> header_line, std::uint32_t target, Post post)
      : put_{header_line, target}, post_(post) {}

  void add(std::span<const std::byte> data) {
    if (data.empty()) return;
    if (data.data() == put_.data.data() + put_.data.size()) {
      put_.data = {put_.data.data(), put_.data.size() + data.size()};
    } else {
      post_(put_);
      put_ = {data, put_.target + static_cast<std::uint32_t>(put_.data.size())};
    }
  }
  void close(std::uint32_t cell, std::uint64_t signal) { post_({put_.data, put_.target, cell, signal}); }

 private:
  Put put_;
  Post post_;
};

}  // namespace

SlotProtocol::SlotProtocol(const Region& region, std::span<Peer> peers, int rank, Scheduler& scheduler,
                           std::uint64_t first_sequence)
    : region_(region), peers_(peers), rank_(rank), scheduler_(scheduler) {
  for (int context = 0; context < kContexts; ++context) {
    own_[context].sequence = first_sequence;
    for (int source = 0; source < size(); ++source) {
      std::vector<Subtree>& branches = peers[source].branches[context];
      for (Subtree& branch : branches) branch.sent = branch.delivered = first_sequence;
      if (source != rank && !branches.empty()) duties_.push_back({source, context, first_sequence});
    }
  }
}

std::span<std::byte> SlotProtocol::send_slot(int context, std::uint64_t sequence, int peer) const {
  const bool shared = own_[context].envelopes[sequence & 1].shared;
  return region_.outbound().subspan(slot_offset(context, sequence, shared ? rank_ : peer, size()), kSlotBytes);
}

void SlotProtocol::send(int context, const SlotCommand& command, std::uint64_t sequence) {
  own_[context].sequence = sequence;
  own_[context].call_bytes[sequence & 1] = command.call_bytes;
  const PayloadSizes& sizes = own_[context].envelopes[sequence & 1] = command.sizes;
  // All before the first put, since branches may share a slot that a NIC would by then be reading.
  for (const Subtree& branch : peers_[rank_].branches[context]) {
    if (bytes_for(sizes, branch) > kPayloadBytes) fail("context {} gave a command that overflows a slot", context);
    if (branch.ranks.size() > 1)
      std::memcpy(&send_slot(context, sequence, branch.ranks[0])[kSizesPlace], &sizes, sizeof sizes);
  }
  send_own(context);
}

void SlotProtocol::send_own(int context) {
  for (Subtree& branch : peers_[rank_].branches[context])
    while (branch.sent != own_[context].sequence && !branch.path->paused) send_own(context, ++branch.sent, branch);
}

void SlotProtocol::send_own(int context, std::uint64_t sequence, const Subtree& branch) {
  const PayloadSizes& sizes = own_[context].envelopes[sequence & 1];
  const std::uint64_t call_bytes = own_[context].call_bytes[sequence & 1];
  Parcel parcel{send_slot(context, sequence, branch.ranks[0]).first(kLineBytes),
                slot_offset(context, sequence, rank_, size()),
                [&](const Put& put) { scheduler_.submit(*branch.path, put, call_bytes); }};
  for (const int peer : std::span{branch.ranks}.first(sizes.shared ? 1 : branch.ranks.size()))
    parcel.add(send_slot(context, sequence, peer).subspan(kLineBytes, bytes_for(sizes, peer)));
  for (const int peer : std::span{branch.ranks}.subspan(1))
    peers_[peer].relayed[context].count(kLineBytes + bytes_for(sizes, peer));
  parcel.close(signal_cell(context, rank_), sequence);
}

void SlotProtocol::add_doorbells(Doorbells& doorbells) const {
  for (const Duty& duty : duties_) doorbells.add(region_.inbound_head().stripes[duty.context].from[duty.source]);
}

bool SlotProtocol::relay() {
  bool busy = false;
  for (Duty& duty : duties_) {
    const std::uint64_t arrived = acquire(region_.inbound_head().stripes[duty.context].from[duty.source]);
    if (arrived == duty.arrived) continue;
    if (arrived - duty.arrived > 2)
      fail("rank {} signalled {} after {} on context {}", duty.source, arrived, duty.arrived, duty.context);
    duty.arrived = arrived;
    relay(duty);
    busy = true;
  }
  return busy;
}

void SlotProtocol::relay(const Duty& duty) const {
  for (Subtree& branch : peers_[duty.source].branches[duty.context])
    while (branch.sent != duty.arrived && !branch.path->paused) relay(duty, ++branch.sent, branch);
}

void SlotProtocol::relay(const Duty& duty, std::uint64_t sequence, const Subtree& branch) const {
  const std::uint32_t place = slot_offset(duty.context, sequence, duty.source, size());
  const std::span<const std::byte> slot = region_.inbound().subspan(place, kSlotBytes);
  PayloadSizes sizes;
  std::memcpy(&sizes, &slot[kSizesPlace], sizeof sizes);
  std::uint32_t start = kLineBytes;
  if (!sizes.shared) {
    start += bytes_for(sizes, rank_);
    for (const Subtree& earlier :
         std::span<const Subtree>{std::as_const(peers_[duty.source]).branches[duty.context].data(), &branch})
      start += bytes_for(sizes, earlier);
  }
  const std::uint32_t bytes = bytes_for(sizes, branch);
  if (start + bytes > kSlotBytes) fail("rank {} sent more to relay than a slot holds", duty.source);
  // Past the scheduler: what others wait for must not wait for this rank's waves.
  Parcel parcel{slot.first(kLineBytes), place, [&](const Put& put) { branch.path->post(put); }};
  parcel.add(slot.subspan(start, bytes));
  parcel.close(signal_cell(duty.context, duty.source), sequence);
}

void SlotProtocol::catch_up() {
  for (int context = 0; context < kContexts; ++context) send_own(context);
  for (const Duty& duty : duties_) relay(duty);
}

}  // namespace tutti::detail
