#include "lib/network/mailbox.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/error.hpp"

namespace tutti::detail {

Mailbox::Mailbox(const Region& region, int rank, int peer, int path, int size)
    : peer_(peer),
      size_(size),
      outgoing_(region.outbound().subspan(mailbox_offset(peer, path, size), kMailboxBytes)),
      incoming_(region.inbound().subspan(mailbox_offset(peer, path, size), kMailboxBytes)),
      cells_(region.inbound_head().mail[peer][path]),
      target_(mailbox_offset(rank, path, size)),
      cell_(offsetof(InboundHead, mail) + (rank * kMaxPaths + path) * sizeof(MailCells)) {}

void Mailbox::send(Connection& connection, const Letter& letter) {
  const std::uint32_t place = written_++ % kLetters * Letter::kBytes;
  const std::span bytes = outgoing_.subspan(place, sizeof letter.head + letter.body.size());
  Letter::Head head = letter.head;
  head.bytes = letter.body.size();
  std::memcpy(bytes.data(), &head, sizeof head);
  std::copy_n(letter.body.data(), letter.body.size(), bytes.data() + sizeof head);
  connection.post({bytes, target_ + place, cell_, written_});
}

void Mailbox::receive(Connection& connection, const std::function<void(Letter)>& take) {
  const std::uint64_t arrived = acquire(cells_.written);
  if (arrived == read_) return;
  if (arrived - read_ > kLetters) fail("rank {} overran its mailbox", peer_);
  while (read_ != arrived) {
    const std::span bytes = incoming_.subspan(read_++ % kLetters * Letter::kBytes, Letter::kBytes);
    Letter::Head head{};
    std::memcpy(&head, bytes.data(), sizeof head);
    if (head.kind > Letter::Kind::receipt || std::cmp_greater_equal(std::max(head.from, head.to), size_) ||
        head.bytes > Letter::kLongestBody || head.hops_left > kMaxRanks)
      fail("rank {} sent a malformed letter", peer_);
    const std::span body = bytes.subspan(sizeof head, head.bytes);
    take({head, {body.begin(), body.end()}});
  }
  connection.post({{}, 0, cell_ + kReadCell, read_});
}

void Mailbox::reset() {
  written_ = read_ = 0;
  shared(cells_.written).store(0), shared(cells_.read).store(0);
}

}  // namespace tutti::detail
