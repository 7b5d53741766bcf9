#include "lib/transport/tcp.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "lib/base/error.hpp"
#include "lib/base/socket.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {
namespace {

constexpr std::uint32_t kDeadAfterMs = 7000;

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
  bool busy = false;
  while (!broken() && receive_some()) busy = true;
  while (!broken() && !outgoing_.empty() && send_some()) busy = true;
  return busy;
}

bool TcpConnection::send_some() {
  const Put& put = outgoing_.front();
  const Frame frame{put.signal, put.cell, put.target, put.data.size()};
  std::array parts{rest_of(bytes_of(frame), sent_), rest_of(put.data, sent_ - std::min(sent_, sizeof frame))};
  msghdr message{};
  message.msg_iov = parts.data(), message.msg_iovlen = parts.size();
  // An error is left for the receiving side to find, after it has read the peer's last words.
  const ssize_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (sent <= 0) return false;
  sent_ += static_cast<std::size_t>(sent);
  if (sent_ == sizeof frame + put.data.size()) outgoing_.pop_front(), sent_ = 0, finish_put();
  return true;
}

bool TcpConnection::receive_some() {
  const std::span rest =
      received_ < sizeof incoming_
          ? writable_bytes_of(incoming_).subspan(received_)
          : inbound_.subspan(incoming_.target, incoming_.bytes).subspan(received_ - sizeof incoming_);
  const ssize_t got = recv(socket_.get(), rest.data(), rest.size(), 0);
  if (got <= 0) {
    if (got == 0 || errno != EAGAIN) break_off(got == 0 ? "its process has ended" : errno_text());
    return false;
  }
  received_ += static_cast<std::size_t>(got);
  if (received_ == sizeof incoming_ && !fits(inbound_, incoming_.target, incoming_.bytes, incoming_.cell)) {
    break_off("it sent a put that lies outside the region");
  } else if (received_ >= sizeof incoming_ && received_ == sizeof incoming_ + incoming_.bytes) {
    publish(inbound_, incoming_.cell, incoming_.signal);
    received_ = 0;
  }
  return true;
}

bool TcpConnection::delivered() {
  int unacknowledged = 0;
  ioctl(socket_.get(), SIOCOUTQ, &unacknowledged);
  return outgoing_.empty() && unacknowledged == 0;
}

void TcpConnection::check_liveness() {
  // Keep-alive covers only an idle connection, and TCP_USER_TIMEOUT would also end one whose peer is merely frozen
  // with its window shut. A frozen peer's kernel answers probes; a dead machine's does not.
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  if ((info.tcpi_retransmits > 1 || info.tcpi_probes > 1) && info.tcpi_last_ack_recv > kDeadAfterMs)
    break_off("its machine does not answer");
}

}  // namespace tutti::detail
