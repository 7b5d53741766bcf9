#include "lib/network/tunnel.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/error.hpp"
#include "lib/transport/landing.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t kMostBytesInFlight = 512 << 10;
/// Far more than set-up or failover ever says at once.
constexpr std::size_t kLongestMessage = 16 << 20;
constexpr auto kAckTimeout = 100ms;  // doubling, up to three times

}  // namespace

void Tunnel::start(const Put& put) {
  add_fragments({.kind = Packet::Kind::put,
                 .from = node_,
                 .to = peer_,
                 .memory = put.memory->id(),
                 .signal = put.signal,
                 .cell = put.cell,
                 .target = put.target,
                 .has_own_tiles = put.has_own_tiles},
                put.data);
  put_ends_.push_back(numbered_);
}

void Tunnel::send_message(std::span<const std::byte> message) {
  if (!broken()) add_fragments({Packet::Kind::message, node_, peer_}, message);
}

/// A fragment whose ack was lost is sent again when its source may have been refilled, so most are copies.
void Tunnel::add_fragments(Packet::Head head, std::span<const std::byte> data) {
  if (fragments_.empty()) last_answer_ = last_try_ = Clock::now();
  do {
    const std::span body = data.first(first_cut(head.target, data.size(), Packet::kLongestBody));
    data = data.subspan(body.size());
    head.number = numbered_, head.is_last = data.empty();
    fragments_.emplace_back(Packet{head, body}, !head.has_own_tiles);
    ++numbered_, head.target += static_cast<std::uint32_t>(body.size());
  } while (!data.empty());
}

std::optional<Packet> Tunnel::next() {
  if (std::exchange(owes_ack_, false))
    return Packet{{.kind = Packet::Kind::ack, .from = node_, .to = peer_, .number = expected_}};
  if (in_flight_ == fragments_.size() || bytes_in_flight_ >= kMostBytesInFlight) return std::nullopt;
  bytes_in_flight_ += fragments_[in_flight_].bytes();
  return Packet{fragments_[in_flight_++]};
}

void Tunnel::rewind_if_overdue(Time now) {
  if (fragments_.empty() || now < last_try_ + kAckTimeout * (1 << std::min(rewinds_, 3))) return;
  rewind(), ++rewinds_, last_try_ = now;
}

void Tunnel::abandon() {
  break_off("its peer has gone");
  fragments_.clear(), put_ends_.clear(), early_.clear(), rewind(), owes_ack_ = false;
}

void Tunnel::take_ack(std::uint64_t number) {
  for (; !fragments_.empty() && fragments_.front().head.number < number; fragments_.pop_front()) {
    if (in_flight_ != 0) --in_flight_, bytes_in_flight_ -= fragments_.front().bytes();
    rewinds_ = 0, last_answer_ = last_try_ = Clock::now();
  }
  for (; !put_ends_.empty() && put_ends_.front() <= number; put_ends_.pop_front()) finish_put();
}

void Tunnel::take(const Packet& packet, const Deliver& deliver) {
  if (broken()) return;
  if (packet.head.kind == Packet::Kind::ack) return take_ack(packet.head.number);
  owes_ack_ = true;
  if (packet.head.number != expected_) return keep_for_its_turn(packet);
  take_in_turn(packet, deliver);
  while (const auto next = early_.extract(expected_)) take_in_turn(next.mapped(), deliver);
}

void Tunnel::keep_for_its_turn(const Packet& packet) {
  const Packet::Head& head = packet.head;
  const bool is_in_window = head.number - expected_ <= kMostBytesInFlight / sizeof head;
  if (!is_in_window || early_.contains(head.number)) return;
  if (head.has_own_tiles) land_body(packet);
  early_.try_emplace(head.number, head.has_own_tiles ? Packet{head} : packet);
}

void Tunnel::take_in_turn(const Packet& packet, const Deliver& deliver) {
  const Packet::Head& head = packet.head;
  ++expected_;
  if (head.kind == Packet::Kind::put) {
    const std::span part = land_body(packet);
    if (head.is_last) publish(part, head.cell, head.signal);
    return;
  }
  if (message_.size() > kLongestMessage) fail("rank {} sent a message with no end", peer_);
  message_.insert(message_.end(), packet.body.begin(), packet.body.end());
  if (head.is_last) deliver(std::exchange(message_, {}));
}

std::span<std::byte> Tunnel::land_body(const Packet& packet) const {
  const Packet::Head& head = packet.head;
  const std::span part = memories_.part_for(head.memory, head.target, packet.body.size(), head.cell);
  if (part.empty()) fail("rank {} sent a put that lies outside the region", peer_);
  return land(part, head.target, packet.body), part;
}

}  // namespace tutti::detail
