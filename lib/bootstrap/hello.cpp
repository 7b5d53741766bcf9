#include "lib/bootstrap/hello.hpp"

#include "lib/base/error.hpp"
#include "lib/bootstrap/frame.hpp"

namespace tutti::detail {

std::string version_clash(const Hello& other, const Hello& newcomer) {
  if (newcomer.wire_version == other.wire_version) return {};
  return fmt::format(
      "rank {} runs tutti {} (wire version {}) and rank {} runs {} (wire version {}); expected the same wire version",
      newcomer.rank, printable(newcomer.release.view()), newcomer.wire_version, other.rank,
      printable(other.release.view()), other.wire_version);
}

void require_compatible(std::span<const Hello> before, const Hello& newcomer) {
  const std::int64_t last = std::int64_t{newcomer.size} - 1;
  for (const Hello& other : before) {
    if (const std::string clash = version_clash(other, newcomer); !clash.empty()) throw Error(clash);
    if (newcomer.size != other.size)
      fail("rank {} has size {} and rank {} has size {}; expected the same size", newcomer.rank, newcomer.size,
           other.rank, other.size);
    if (newcomer.rank == other.rank) fail("rank {} is used twice; expected each of 0 to {} once", newcomer.rank, last);
  }
  if (newcomer.rank < 0 || newcomer.rank >= newcomer.size)
    fail("rank is {}; expected 0 to {}, since size is {}", newcomer.rank, last, newcomer.size);
}

}  // namespace tutti::detail
