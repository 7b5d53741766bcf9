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
}

std::vector<Endpoint> Endpoint::resolve(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &first))
    fail("cannot resolve host {:?}: {}", host, gai_strerror(code));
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
  return end;
}

bool Endpoint::is_loopback() const {
  const std::string name = host();
  return name.starts_with("127.") || name == "::1" || name.starts_with("::ffff:127.");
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

int prefix_of(const sockaddr& mask) {
  if (mask.sa_family == AF_INET) return std::popcount(reinterpret_cast<const sockaddr_in&>(mask).sin_addr.s_addr);
  int bits = 0;
  for (const std::uint8_t byte : reinterpret_cast<const sockaddr_in6&>(mask).sin6_addr.s6_addr)
    bits += std::popcount(byte);
  return bits;
}

}  // namespace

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
