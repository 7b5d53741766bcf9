#include "lib/transport/nic.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>

namespace tutti::detail {

bool Gid::is_ipv4() const {
  constexpr std::array<std::uint8_t, 12> kMapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kMapped.begin(), kMapped.end(), bytes.begin());
}

bool Gid::is_link_local() const {
  return is_ipv4() ? bytes[12] == 169 && bytes[13] == 254 : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

std::string Gid::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &bytes[is_ipv4() ? 12 : 0], text.data(), text.size());
}

std::string Port::text() const {
  return ethernet ? fmt::format("{} ({}, GID {})", name.view(), gid.text(), gid_index)
                  : fmt::format("{} (LID {})", name.view(), lid);
}

}  // namespace tutti::detail
