#include "lib/network/mailbox.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

/// How many mailboxes a node has for the nodes below `peer`.
std::uint32_t mailboxes_before(const LinkStateTable& states, int node, int peer) {
  std::uint32_t count = 0;
  for (int other = 0; other < peer; ++other) count += other == node ? 0 : std::max(states.count_links(node, other), 1);
  return count;
}

/// They share out the control region. So where links are few, and ranks relay, each is long enough to fill its wire.
std::uint32_t mailbox_bytes(const LinkStateTable& states) {
  std::uint32_t most = 1;
  for (int node = 0; node < states.size(); ++node) most = std::max(most, mailboxes_before(states, node, states.size()));
  return states.size() * kControlShareBytes / most / kLineBytes * kLineBytes;
}

std::uint32_t mailbox_offset(const LinkStateTable& states, int node, int peer, int link) {
  return kControlHeadBytes + (mailboxes_before(states, node, peer) + link) * mailbox_bytes(states);
}

}  // namespace

Mailbox::Mailbox(const RegisteredMemory& control, const LinkStateTable& states, int node, int peer, int link)
    : control_(control),
      peer_(peer),
      nodes_(states.size()),
      outgoing_(control.region().outbound().subspan(mailbox_offset(states, node, peer, link), mailbox_bytes(states))),
      incoming_(control.region().inbound().subspan(mailbox_offset(states, node, peer, link), mailbox_bytes(states))),
      ring_bytes_(mailbox_bytes(states) - Packet::kMostBytes),
      cells_(head_of<ControlHead>(control.region().inbound()).mailboxes[peer][link]),
      // NOLINTNEXTLINE(readability-suspicious-call-argument): it is the peer's view
      target_(mailbox_offset(states, peer, node, link)),
      cell_(offsetof(ControlHead, mailboxes) + (node * kMaxPaths + link) * sizeof(MailboxCells)) {}

void Mailbox::send(Connection& connection, const Packet& packet) {
  const std::span bytes = outgoing_.subspan(written_ % ring_bytes_, packet.bytes());
  Packet::Head head = packet.head;
  head.bytes = static_cast<std::uint32_t>(packet.body.size());
  std::memcpy(bytes.data(), &head, sizeof head);
  std::copy_n(packet.body.data(), packet.body.size(), bytes.data() + sizeof head);
  post(connection, bytes);
}

void Mailbox::forward(Connection& connection, Mailbox& from, std::function<bool()> is_sent) {
  from.loans_.push_back({from.read_ - from.current_.size(), std::move(is_sent)});
  post(connection, from.current_);
}

void Mailbox::post(Connection& connection, std::span<const std::byte> bytes) {
  const std::uint32_t place = written_ % ring_bytes_;
  connection.post({&control_, bytes, target_ + place, cell_, written_ + bytes.size()});
  written_ += bytes.size();
}

void Mailbox::receive(Connection& connection, const std::function<void(const Packet&)>& take) {
  while (!loans_.empty() && loans_.front().has_ended()) loans_.pop_front();
  const std::uint64_t arrived = acquire(cells_.written);
  if (arrived - read_ > ring_bytes_) fail("rank {} overran its mailbox", peer_);
  while (read_ != arrived) {
    const std::span place = incoming_.subspan(read_ % ring_bytes_, Packet::kMostBytes);
    std::span<const std::byte> rest = place;
    Packet packet{take_value<Packet::Head>(rest)};
    Packet::Head& head = packet.head;
    packet.body = rest.first(std::min<std::size_t>(head.bytes, rest.size()));
    if (head.kind > Packet::Kind::ack || std::cmp_greater_equal(std::max(head.from, head.to), nodes_) ||
        head.bytes > rest.size() || packet.bytes() > arrived - read_ || head.hops_left - 1 >= kMaxRanks)
      fail("rank {} sent a malformed packet", peer_);
    --head.hops_left, std::memcpy(place.data(), &head, sizeof head);
    current_ = place.first(packet.bytes()), read_ += packet.bytes();
    take(packet);
  }
  const std::uint64_t free = loans_.empty() ? read_ : loans_.front().position;
  if (std::exchange(freed_, free) != free)
    connection.post({&control_, {}, 0, cell_ + std::uint32_t{offsetof(MailboxCells, read)}, free});
}

void Mailbox::reset() {
  written_ = read_ = freed_ = 0;
  shared(cells_.written).store(0), shared(cells_.read).store(0);
}

bool Mailbox::is_lent() const {
  return std::ranges::any_of(loans_, [](const Loan& loan) { return !loan.has_ended(); });
}

}  // namespace tutti::detail
