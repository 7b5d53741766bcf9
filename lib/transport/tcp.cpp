#include "lib/transport/tcp.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "lib/base/bytes.hpp"
#include "lib/base/error.hpp"
#include "lib/base/socket.hpp"
#include "lib/transport/landing.hpp"

namespace tutti::detail {
namespace {

iovec rest_of(std::span<const std::byte> bytes, std::size_t done) {
  bytes = bytes.subspan(std::min(done, bytes.size()));
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

}  // namespace

void TcpConnection::start(const Put& put) {
  outgoing_.push_back(put);
  if (outgoing_.size() == 1) send_some();
}

bool TcpConnection::progress() {
  has_moved_data_ = false;
  while (!broken() && receive_some()) continue;
  while (!broken() && !outgoing_.empty() && send_some()) continue;
  return has_moved_data_;
}

bool TcpConnection::send_some() {
  const Put& put = outgoing_.front();
  if (sent_ == 0)
    frame_ = {put.memory ? put.memory->id() : kNoMemory,   put.signal, put.cell, put.target,
              static_cast<std::uint32_t>(put.data.size()), owed_};
  std::array parts{rest_of(bytes_of(frame_), sent_), rest_of(put.data, sent_ - std::min(sent_, sizeof frame_))};
  msghdr message{};
  message.msg_iov = parts.data(), message.msg_iovlen = parts.size();
  // An error is left for the receiving side to find, after it has read all that the peer has sent.
  const ssize_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (sent <= 0) return false;
  has_moved_data_ |= put.memory && frame_.memory != kControlMemory;
  if (sent_ == 0) owed_ -= frame_.ack;
  sent_ += static_cast<std::size_t>(sent), buffered_ += static_cast<std::size_t>(sent);
  if (sent_ < sizeof frame_ + put.data.size()) return true;
  if (put.memory) finish_put();
  outgoing_.pop_front(), sent_ = 0;
  return true;
}

bool TcpConnection::receive_some() {
  const std::span room = std::span{arrivals_}.subspan(waiting_);
  const ssize_t got = recv(socket_.get(), room.data(), room.size(), 0);
  if (got <= 0) {
    if (got == 0 || errno != EAGAIN) break_off(got == 0 ? kHasEnded : errno_text());
    return false;
  }
  std::span<const std::byte> arrived{arrivals_.data(), waiting_ + static_cast<std::size_t>(got)};
  while (land_some(arrived)) continue;
  waiting_ = arrived.size();
  std::memmove(arrivals_.data(), arrived.data(), waiting_);
  return std::cmp_equal(got, room.size());
}

bool TcpConnection::land_some(std::span<const std::byte>& arrived) {
  if (part_.empty()) {
    if (arrived.size() < sizeof incoming_) return false;
    incoming_ = take_value<Frame>(arrived), landed_ = 0;
    acks_ += incoming_.ack;
    if (incoming_.memory == kNoMemory) return true;
    part_ = memories_.part_for(incoming_.memory, incoming_.target, incoming_.bytes, incoming_.cell);
    if (part_.empty()) return break_off("it sent a put that lies outside the region"), false;
  }
  has_moved_data_ |= incoming_.memory != kControlMemory;
  const std::size_t target = incoming_.target + landed_;
  const std::size_t bytes = first_cut(target, incoming_.bytes - landed_, arrived.size());
  land(part_, target, arrived.first(bytes));
  arrived = arrived.subspan(bytes), landed_ += bytes;
  if (landed_ < incoming_.bytes) return false;
  publish(std::exchange(part_, {}), incoming_.cell, incoming_.signal), ++owed_;
  return true;
}

std::uint64_t TcpConnection::bytes_acknowledged() const {
  int unacknowledged = 0;
  ioctl(socket_.get(), SIOCOUTQ, &unacknowledged);
  return buffered_ - std::min<std::uint64_t>(unacknowledged, buffered_);
}

void TcpConnection::check_liveness() {
  // Keep-alive covers only an idle connection, and TCP_USER_TIMEOUT would also end one whose peer is merely frozen
  // with its window shut. A frozen peer's kernel answers probes; a dead machine's does not.
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  const bool is_unanswered = info.tcpi_retransmits > 1 || info.tcpi_probes > 1;
  silence_ = std::chrono::milliseconds{is_unanswered ? info.tcpi_last_ack_recv : 0};
}

}  // namespace tutti::detail
