#include "lib/transport/port.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "lib/base/socket.hpp"

namespace tutti::detail {

bool Gid::is_ipv4() const {
  constexpr std::array<std::uint8_t, 12> kMapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kMapped.begin(), kMapped.end(), bytes.begin());
}

bool Gid::is_link_local() const {
  return is_ipv4() ? bytes[12] == 169 && bytes[13] == 254 : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

bool Gid::shares_subnet(const Gid& other) const {
  const auto [mine, theirs] = std::ranges::mismatch(bytes, other.bytes);
  if (mine == bytes.end()) return true;
  const auto same_bits = 8 * (mine - bytes.begin()) + std::countl_zero(static_cast<std::uint8_t>(*mine ^ *theirs));
  return same_bits >= std::max(prefix, other.prefix);
}

std::string Gid::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &bytes[is_ipv4() ? 12 : 0], text.data(), text.size());
}

void find_subnet(Gid& gid) {
  const std::vector interfaces = list_interfaces();
  const auto own = std::ranges::find(interfaces, gid.text(), [](const Interface& each) { return each.address.host(); });
  gid.is_own = own != interfaces.end();
  const int usual_ipv4 = gid.is_link_local() ? 16 : 24;
  const int usual = gid.is_ipv4() ? usual_ipv4 : 64;
  gid.prefix = (gid.is_ipv4() ? 96 : 0) + (gid.is_own ? own->prefix : usual);
}

std::string Port::problem() const { return fmt::format("{} {}", name.view(), up ? "has no RoCE address" : "is down"); }

std::string Port::text(const Gid& gid) const {
  if (is_tcp) return fmt::format("{} ({})", gid.text(), name.view());
  return ethernet ? fmt::format("{} ({}, GID {}{})", name.view(), gid.text(), gid.index, gid.is_v1 ? ", RoCE v1" : "")
                  : fmt::format("{} (LID {})", name.view(), lid);
}

}  // namespace tutti::detail
