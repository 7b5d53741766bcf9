#include "lib/network/out_of_band.hpp"

#include <sys/socket.h>

#include <cerrno>

namespace tutti::detail {

OutOfBandSocket::OutOfBandSocket(Fd socket, int peer) : socket_(std::move(socket)), peer_(peer) {
  // Or an outage of the LAN would end one side, which would later answer the other with a reset.
  const int off = 0;
  setsockopt(socket_.get(), SOL_SOCKET, SO_KEEPALIVE, &off, sizeof off);
}

void OutOfBandSocket::send(const LinkStateTable& states) {
  while (!is_closed_ && !has_failed_) {
    if (sent_ == sizeof outgoing_) {
      if (outgoing_.version == states.own().version) return;
      outgoing_ = states.own(), sent_ = 0;
    }
    const std::span rest = bytes_of(outgoing_).subspan(sent_);
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    // A reset is left for `receive` to find, behind all that the peer has sent.
    if (sent < 0) return void(has_failed_ = errno == ETIMEDOUT || errno == EHOSTUNREACH);
    sent_ += static_cast<std::size_t>(sent);
  }
}

void OutOfBandSocket::receive(LinkStateTable& states) {
  while (!is_closed_ && !has_failed_) {
    const std::span rest = writable_bytes_of(incoming_).subspan(received_);
    const ssize_t got = recv(socket_.get(), rest.data(), rest.size(), 0);
    if (got <= 0) {
      is_closed_ = got == 0 || errno == ECONNRESET;
      has_failed_ = !is_closed_ && errno != EAGAIN;
      return;
    }
    received_ += static_cast<std::size_t>(got);
    if (received_ == sizeof incoming_) states.take(peer_, incoming_), received_ = 0;
  }
}

}  // namespace tutti::detail
