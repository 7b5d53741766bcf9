// Stream sockets that never block past a deadline.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/bytes.hpp"
#include "lib/base/clock.hpp"
#include "lib/base/owner.hpp"
#include "tutti/error.hpp"

namespace tutti::detail {

/// An IPv4, IPv6 or Unix socket address, as plain bytes.
class Endpoint {
 public:
  Endpoint() = default;
  /// An IPv4 address that is mapped into IPv6 becomes a plain one.
  Endpoint(const sockaddr* address, socklen_t length);

  /// Each address of a host. Throws Error if there is none.
  static std::vector<Endpoint> resolve(const std::string& host, std::uint16_t port);
  static Endpoint loopback() { return resolve("127.0.0.1", 0).front(); }
  /// Binding to it gives a fresh name in the abstract namespace.
  static Endpoint any_unix();
  static Endpoint local_end(const Fd& socket);

  const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t length() const { return length_; }
  int family() const { return storage_.ss_family; }
  bool is_loopback() const;
  std::uint16_t port() const;
  Endpoint with_port(std::uint16_t port) const;
  /// The same port on every interface. That of IPv6 also takes IPv4.
  Endpoint wildcard() const;
  std::string host() const;
  std::string text() const;

 private:
  sockaddr_storage storage_{};
  socklen_t length_ = 0;
};

/// A running network interface's address.
struct Interface {
  /// An address whose subnet is unknown.
  static Interface alone(const Endpoint& address) { return {{}, address, 128}; }
  bool is_on_subnet_of(const Endpoint& other) const;

  std::string name;
  Endpoint address;
  int prefix;  // the length of its subnet's mask
};
/// IPv4 first. IPv6 link-local addresses are left out.
std::vector<Interface> list_interfaces();

/// The far end has closed or reset a connection.
struct ConnectionClosed : Error {
  using Error::Error;
};

/// These throw Error with the system's reason.
Fd make_socket(int family);
/// With a `device`, the socket sends and receives on that interface alone.
Fd bind_to(const Endpoint& address, const std::string& device = {});
Fd listen_on(const Endpoint& address, const std::string& device = {});
/// A UDP socket.
Fd bind_datagrams(const Endpoint& address);
void write_all(const Fd& socket, std::span<const std::byte> bytes, Time deadline);
void read_all(const Fd& socket, std::span<std::byte> bytes, Time deadline);

/// A file that is passed over a Unix socket, and what the sender calls it.
struct TaggedFile {
  std::uint64_t tag;
  Fd file;  // none if this process may open no more
};
void send_file(const Fd& socket, std::uint64_t tag, const Fd& file);
/// It does not wait. Throws ConnectionClosed once the far end has closed.
std::optional<TaggedFile> receive_file(const Fd& socket);

/// Makes an idle TCP connection outlive a silence of `limit`, or of any length for 0.
void extend_keep_alive(const Fd& socket, Seconds limit);

/// False if the deadline came before any event.
bool wait_for(std::span<pollfd> sockets, Time deadline);
/// False if the deadline came before data or the end of the stream.
bool wait_readable(const Fd& socket, Time deadline);

/// A listening socket that hands over a client only once it has sent as many bytes as were asked of it, so that a
/// silent or slow one holds up nobody. It keeps a bounded number, and drops old ones to make room.
class PendingClients {
 public:
  struct Client {
    Fd socket;
    Endpoint from;
    std::vector<std::byte> transcript;
    std::size_t awaited;  // the bytes at the transcript's end that have yet to come
  };

  PendingClients(const Endpoint& address, std::size_t greeting_bytes, const std::string& device = {})
      : listener_(listen_on(address, device)), greeting_bytes_(greeting_bytes) {}

  Endpoint address() const { return Endpoint::local_end(listener_); }
  /// The next client whose transcript is complete; none if the deadline comes first.
  std::optional<Client> next(Time deadline);
  /// Takes a client back until it has sent `more_bytes`.
  void keep(Client client, std::size_t more_bytes);

 private:
  void accept_one();
  void drop_one();

  Fd listener_;
  std::size_t greeting_bytes_;
  std::vector<Client> clients_;  // the oldest first
};

}  // namespace tutti::detail
