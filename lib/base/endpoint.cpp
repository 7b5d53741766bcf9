#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "lib/base/error.hpp"
#include "lib/base/socket.hpp"

namespace tutti::detail {

// The port lies at the same place in both families.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

Endpoint::Endpoint(const sockaddr* address, socklen_t length) : length_(length) {
  std::memcpy(&storage_, address, length);
  const auto& six = reinterpret_cast<const sockaddr_in6&>(storage_);
  if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) return;
  const sockaddr_in four{AF_INET, six.sin6_port, {six.sin6_addr.s6_addr32[3]}, {}};
  storage_ = {}, length_ = sizeof four;
  std::memcpy(&storage_, &four, sizeof four);
}

std::vector<Endpoint> Endpoint::resolve(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  errno = 0;
  const int code = getaddrinfo(host.c_str(), nullptr, &hints, &first);
  // With no descriptor to read its files by, the resolver may say that the name is unknown.
  if (code != 0 && errno == EMFILE) or_fail(-1, fmt::format("resolve host {:?}", host));
  if (code != 0) fail("cannot resolve host {:?}: {}", host, gai_strerror(code));
  const Owner<addrinfo, freeaddrinfo> list{first};
  std::vector<Endpoint> found;
  for (const addrinfo* entry = first; entry; entry = entry->ai_next)
    found.push_back(Endpoint{entry->ai_addr, entry->ai_addrlen}.with_port(port));
  std::ranges::stable_sort(found, {}, &Endpoint::family);
  return found;
}

Endpoint Endpoint::any_unix() {
  const sockaddr unnamed{AF_UNIX, {}};
  return {&unnamed, sizeof unnamed.sa_family};
}

Endpoint Endpoint::local_end(const Fd& socket) {
  Endpoint end;
  end.length_ = sizeof end.storage_;
  or_fail(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&end.storage_), &end.length_), "name a socket");
  return {end.address(), end.length_};
}

bool Endpoint::is_loopback() const {
  const std::string name = host();
  return name.starts_with("127.") || name == "::1";
}

std::uint16_t Endpoint::port() const {
  sockaddr_in inet{};
  std::memcpy(&inet, &storage_, sizeof inet);
  return ntohs(inet.sin_port);
}

Endpoint Endpoint::with_port(std::uint16_t port) const {
  Endpoint changed = *this;
  port = htons(port);
  std::memcpy(reinterpret_cast<char*>(&changed.storage_) + offsetof(sockaddr_in, sin_port), &port, sizeof port);
  return changed;
}

Endpoint Endpoint::wildcard() const { return resolve(family() == AF_INET ? "0.0.0.0" : "::", port()).front(); }

std::string Endpoint::host() const {
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(address(), length_, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

std::string Endpoint::text() const {
  if (family() == AF_UNIX) return "a local socket";
  return family() == AF_INET ? fmt::format("{}:{}", host(), port()) : fmt::format("[{}]:{}", host(), port());
}

namespace {

std::span<const std::uint8_t> bytes_in(const sockaddr& address) {
  if (address.sa_family != AF_INET) return reinterpret_cast<const sockaddr_in6&>(address).sin6_addr.s6_addr;
  return {reinterpret_cast<const std::uint8_t*>(&reinterpret_cast<const sockaddr_in&>(address).sin_addr),
          sizeof(in_addr)};
}

int prefix_of(const sockaddr& mask) {
  int bits = 0;
  for (const std::uint8_t byte : bytes_in(mask)) bits += std::popcount(byte);
  return bits;
}

}  // namespace

bool Interface::is_on_subnet_of(const Endpoint& other) const {
  if (other.family() != address.family()) return false;
  const std::span own = bytes_in(*address.address());
  const auto [ours, theirs] = std::ranges::mismatch(own, bytes_in(*other.address()));
  return ours == own.end() ||
         8 * (ours - own.begin()) + std::countl_zero(static_cast<std::uint8_t>(*ours ^ *theirs)) >= prefix;
}

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  or_fail(getifaddrs(&first), "list network interfaces");
  const Owner<ifaddrs, freeifaddrs> list{first};
  std::vector<Interface> found;
  for (const sa_family_t family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
      if (!entry->ifa_addr || entry->ifa_addr->sa_family != family || !(entry->ifa_flags & IFF_RUNNING)) continue;
      const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
      const Endpoint address{entry->ifa_addr, length};
      if (!address.host().starts_with("fe80:"))
        found.push_back({entry->ifa_name, address, prefix_of(*entry->ifa_netmask)});
    }
  }
  return found;
}

}  // namespace tutti::detail
