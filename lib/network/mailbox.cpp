#include "lib/network/mailbox.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/error.hpp"

namespace tutti::detail {

Mailbox::Mailbox(const RegisteredMemory& control, int node, int peer, int path, int nodes)
    : control_(control),
      peer_(peer),
      nodes_(nodes),
      outgoing_(control.region().outbound().subspan(mailbox_offset(peer, path), kMailboxBytes)),
      incoming_(control.region().inbound().subspan(mailbox_offset(peer, path), kMailboxBytes)),
      cells_(head_of<ControlHead>(control.region().inbound()).mailboxes[peer][path]),
      target_(mailbox_offset(node, path)),
      cell_(offsetof(ControlHead, mailboxes) + (node * kMaxPaths + path) * sizeof(MailboxCells)) {}

void Mailbox::send(Connection& connection, Packet::Head head, std::span<const std::byte> body) {
  const std::uint32_t place = written_ % kRingBytes;
  const std::span bytes = outgoing_.subspan(place, sizeof head + body.size());
  head.bytes = static_cast<std::uint32_t>(body.size());
  std::memcpy(bytes.data(), &head, sizeof head);
  std::copy_n(body.data(), body.size(), bytes.data() + sizeof head);
  connection.post({&control_, bytes, target_ + place, cell_, written_ + bytes.size()});
  written_ += bytes.size();
}

void Mailbox::receive(Connection& connection, const std::function<void(Packet)>& take) {
  const std::uint64_t arrived = acquire(cells_.written);
  if (arrived == read_) return;
  if (arrived - read_ > kRingBytes) fail("rank {} overran its mailbox", peer_);
  while (read_ != arrived) {
    std::span<const std::byte> bytes = incoming_.subspan(read_ % kRingBytes, Packet::kMostBytes);
    const auto head = take_value<Packet::Head>(bytes);
    if (head.kind > Packet::Kind::ack || std::cmp_greater_equal(std::max(head.from, head.to), nodes_) ||
        head.bytes > bytes.size() || sizeof head + head.bytes > arrived - read_ || head.hops_left > kMaxRanks)
      fail("rank {} sent a malformed packet", peer_);
    read_ += sizeof head + head.bytes;
    take({head, copy_of(bytes.first(head.bytes))});
  }
  connection.post({&control_, {}, 0, cell_ + std::uint32_t{offsetof(MailboxCells, read)}, read_});
}

void Mailbox::reset() {
  written_ = read_ = 0;
  shared(cells_.written).store(0), shared(cells_.read).store(0);
}

}  // namespace tutti::detail
