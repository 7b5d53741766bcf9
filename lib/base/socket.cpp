#include "lib/base/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "lib/base/cancel_scope.hpp"
#include "lib/base/error.hpp"
#include "lib/base/standard_streams.hpp"

namespace tutti::detail {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr std::size_t kMostWaitingClients = 64;

void set_option(const Fd& socket, int level, int option, int value) {
  or_fail(setsockopt(socket.get(), level, option, &value, sizeof value), "configure a socket");
}

Fd bound(Fd socket, const Endpoint& address) {
  if (address.family() == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.get(), address.address(), address.length()) != 0) {
    const std::string reason = errno_text();
    fail("cannot listen on {}: {}", address.text(), reason);
  }
  return socket;
}

bool wait_for(const Fd& socket, short event, Time deadline) {
  pollfd one{socket.get(), event, 0};
  return detail::wait_for({&one, 1}, deadline);
}

/// Repeats a call that moves bytes until it moves some, and returns how many.
template <class Call>
std::size_t transfer(const Fd& socket, short event, Time deadline, Call call) {
  for (;;) {
    const ssize_t moved = call();
    if (moved > 0) return static_cast<std::size_t>(moved);
    if (moved == 0) throw ConnectionClosed("the connection was closed");
    if (errno == ECONNRESET || errno == EPIPE) throw ConnectionClosed(errno_text());
    if (errno != EAGAIN && errno != EINTR) throw Error(errno_text());
    if (!wait_for(socket, event, deadline)) fail("no answer in time");
  }
}

/// A tag, with room for one descriptor.
struct FileMessage {
  FileMessage() {
    header.msg_iov = &data, header.msg_iovlen = 1;
    header.msg_control = control.data(), header.msg_controllen = control.size();
  }
  std::uint64_t tag = 0;
  iovec data{&tag, sizeof tag};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

/// Accepted sockets inherit these options from their listener.
Fd make_socket(int family) {
  reserve_standard_streams();
  Fd made{or_fail(socket(family, SOCK_STREAM | kSocketFlags, 0), "make a socket")};
  if (family == AF_UNIX) return made;
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  // An idle connection to a machine that has gone breaks after 7 s. A frozen process's kernel still answers.
  set_option(made, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(made, IPPROTO_TCP, TCP_KEEPIDLE, 2);
  set_option(made, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(made, IPPROTO_TCP, TCP_KEEPCNT, 5);
  return made;
}

bool wait_for(std::span<pollfd> sockets, Time deadline) {
  for (;;) {
    CancelScope::check();
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(std::min(deadline - Clock::now(), CancelScope::longest_sleep()));
    const int ready = poll(sockets.data(), sockets.size(), static_cast<int>(std::max(left, 0ms).count()));
    if (ready > 0) return true;
    if (errno != EINTR) or_fail(ready, "wait for a socket");
    if (Clock::now() >= deadline) return false;
  }
}

Fd bind_to(const Endpoint& address, const std::string& device) {
  Fd socket = make_socket(address.family());
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  // Before Linux 5.7 only root may. The routes then choose, which is right if each cable has its own subnet.
  if (!device.empty()) setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, device.data(), device.size());
  return bound(std::move(socket), address);
}

Fd bind_datagrams(const Endpoint& address) {
  reserve_standard_streams();
  return bound(Fd{or_fail(socket(address.family(), SOCK_DGRAM | kSocketFlags, 0), "make a socket")}, address);
}

Fd listen_on(const Endpoint& address, const std::string& device) {
  Fd socket = bind_to(address, device);
  or_fail(listen(socket.get(), SOMAXCONN), "listen on " + address.text());
  return socket;
}

void write_all(const Fd& socket, std::span<const std::byte> bytes, Time deadline) {
  const auto write = [&] { return send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); };
  while (!bytes.empty()) bytes = bytes.subspan(transfer(socket, POLLOUT, deadline, write));
}

void read_all(const Fd& socket, std::span<std::byte> bytes, Time deadline) {
  const auto read = [&] { return recv(socket.get(), bytes.data(), bytes.size(), 0); };
  while (!bytes.empty()) bytes = bytes.subspan(transfer(socket, POLLIN, deadline, read));
}

bool wait_readable(const Fd& socket, Time deadline) { return wait_for(socket, POLLIN, deadline); }

void send_file(const Fd& socket, std::uint64_t tag, const Fd& file) {
  FileMessage message;
  message.tag = tag;
  const int number = file.get();
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET, rights->cmsg_type = SCM_RIGHTS, rights->cmsg_len = CMSG_LEN(sizeof number);
  std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  or_fail(sendmsg(socket.get(), &message.header, MSG_NOSIGNAL), "pass a descriptor");
}

std::optional<TaggedFile> receive_file(const Fd& socket) {
  if (pollfd one{socket.get(), POLLIN, 0}; poll(&one, 1, 0) <= 0) return std::nullopt;
  FileMessage message;
  reserve_standard_streams();
  if (recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) <= 0) throw ConnectionClosed("its process has ended");
  int number = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
      rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len >= CMSG_LEN(sizeof number))
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  return TaggedFile{message.tag, Fd{number}};
}

void extend_keep_alive(const Fd& socket, Seconds limit) {
  constexpr int kMostProbes = 127;
  constexpr Seconds kLongest = 24h;
  const Seconds span = limit == 0s ? kLongest : std::min(limit + 10s, kLongest);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1 + static_cast<int>(span.count()) / kMostProbes);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kMostProbes);
}

std::optional<PendingClients::Client> PendingClients::next(Time deadline) {
  do {
    std::vector<pollfd> sockets(clients_.size() + 1, {listener_.get(), POLLIN, 0});
    for (std::size_t i = 0; i < clients_.size(); ++i) sockets[i].fd = clients_[i].socket.get();
    wait_for(sockets, deadline);

    // Reading comes before accepting, so that a crowd cannot push out a client whose bytes are here.
    for (auto i = std::ssize(clients_) - 1; i >= 0; --i) {
      if (sockets[i].revents == 0) continue;
      const auto client = clients_.begin() + i;
      const std::span rest = std::span{client->transcript}.last(client->awaited);
      const ssize_t got = recv(client->socket.get(), rest.data(), rest.size(), 0);
      if (got > 0) client->awaited -= static_cast<std::size_t>(got);
      if (client->awaited == 0) {
        Client complete = std::move(*client);
        clients_.erase(client);
        return complete;
      }
      if (got == 0 || (got < 0 && errno != EAGAIN)) clients_.erase(client);
    }
    if (sockets.back().revents != 0) accept_one();
  } while (Clock::now() < deadline);
  return std::nullopt;
}

void PendingClients::keep(Client client, std::size_t more_bytes) {
  if (clients_.size() == kMostWaitingClients) drop_one();
  client.transcript.resize(client.transcript.size() + more_bytes);
  client.awaited = more_bytes;
  clients_.push_back(std::move(client));
}

void PendingClients::accept_one() {
  sockaddr_storage storage{};
  auto* const from = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  reserve_standard_streams();
  if (Fd socket{accept4(listener_.get(), from, &length, kSocketFlags)}) {
    keep({std::move(socket), {from, length}, {}, 0}, greeting_bytes_);
  } else if (errno == EMFILE || errno == ENFILE) {
    if (clients_.empty()) or_fail(-1, "accept a connection");
    drop_one();
  }
}

/// The oldest of those who have greeted or of those who have not, whichever are more: a crowd pushes out its own kind.
void PendingClients::drop_one() {
  const auto greeted = [&](const Client& client) { return client.transcript.size() > greeting_bytes_; };
  const bool most_have = 2 * std::ranges::count_if(clients_, greeted) > std::ssize(clients_);
  clients_.erase(std::ranges::find(clients_, most_have, greeted));
}

}  // namespace tutti::detail
